#include "transports/net/verbs/connect_request.hpp"

#include <algorithm>
#include <bit>

#include "socket/message.hpp"

namespace riser::verbs {

std::string ConnectRequest::encode() const { return riser::encode(*this); }

ConnectRequest ConnectRequest::decode(std::string_view bytes) try {
  auto request = riser::decode<ConnectRequest>(bytes);
  const std::uint32_t mtu = request.head.mtu_bytes;
  if (request.head.version != Head{}.version || !std::has_single_bit(mtu) || mtu < 256 ||
      mtu > 4096 || request.gids.empty() ||
      std::ranges::any_of(request.gids, [](Gid gid) { return gid.kind > GidKind::roce_v2; }))
    MessageReader::refuse();
  return request;
} catch (const Error&) {
  fail(ErrorCode::remote,
       "the peer's RDMA connect request is damaged, or from another version of Riser");
}

}  // namespace riser::verbs
