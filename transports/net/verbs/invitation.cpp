#include "transports/net/verbs/invitation.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "base/error.hpp"

namespace riser::verbs {

static_assert(std::has_unique_object_representations_v<Invitation::Head>);
static_assert(std::has_unique_object_representations_v<Gid>);

std::string Invitation::encode() const {
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
  for (const Gid& gid : gids) bytes.append(reinterpret_cast<const char*>(&gid), sizeof gid);
  return bytes;
}

Invitation Invitation::decode(std::string_view bytes) {
  Invitation invitation;
  if (bytes.size() > sizeof(Head) && (bytes.size() - sizeof(Head)) % sizeof(Gid) == 0) {
    invitation.gids.resize((bytes.size() - sizeof(Head)) / sizeof(Gid));
    std::memcpy(&invitation.head, bytes.data(), sizeof(Head));
    std::memcpy(invitation.gids.data(), &bytes[sizeof(Head)], bytes.size() - sizeof(Head));
  }
  const std::uint32_t mtu = invitation.head.mtu_bytes;
  if (invitation.head.version != Head{}.version || !std::has_single_bit(mtu) || mtu < 256 ||
      mtu > 4096 ||
      std::ranges::any_of(invitation.gids, [](Gid gid) { return gid.kind > GidKind::roce_v2; })) {
    fail(ErrorCode::remote,
         "the peer's RDMA invitation is damaged, or from another version of Riser");
  }
  return invitation;
}

}  // namespace riser::verbs
