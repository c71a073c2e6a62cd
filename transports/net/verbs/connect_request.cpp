#include "transports/net/verbs/connect_request.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "base/error.hpp"

namespace riser::verbs {

static_assert(std::has_unique_object_representations_v<ConnectRequest::Head>);
static_assert(std::has_unique_object_representations_v<Gid>);

std::string ConnectRequest::encode() const {
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
  for (const Gid& gid : gids) bytes.append(reinterpret_cast<const char*>(&gid), sizeof gid);
  return bytes;
}

ConnectRequest ConnectRequest::decode(std::string_view bytes) {
  ConnectRequest request;
  if (bytes.size() > sizeof(Head) && (bytes.size() - sizeof(Head)) % sizeof(Gid) == 0) {
    request.gids.resize((bytes.size() - sizeof(Head)) / sizeof(Gid));
    std::memcpy(&request.head, bytes.data(), sizeof(Head));
    std::memcpy(request.gids.data(), &bytes[sizeof(Head)], bytes.size() - sizeof(Head));
  }
  const std::uint32_t mtu = request.head.mtu_bytes;
  if (request.head.version != Head{}.version || !std::has_single_bit(mtu) || mtu < 256 ||
      mtu > 4096 ||
      std::ranges::any_of(request.gids, [](Gid gid) { return gid.kind > GidKind::roce_v2; })) {
    fail(ErrorCode::remote,
         "the peer's RDMA connect request is damaged, or from another version of Riser");
  }
  return request;
}

}  // namespace riser::verbs
