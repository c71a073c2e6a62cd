// Which of a peer's addresses data should take: that of the fastest link.
#pragma once

#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "socket/address.hpp"

namespace riser::net {

using Offer = std::vector<tcp::RatedAddress>;

/// This rank's addresses, with the speeds that drivers report or that this process has measured.
Offer offer_addresses(std::string_view nearest_adapter, std::uint16_t port);

/// Collective. By rank, its addresses in the order in which this rank should try them. A link is as
/// fast as its slower end. Each node's first rank first measures those whose speed is unknown.
std::vector<std::vector<tcp::Address>> fastest_first(Bootstrap& bootstrap,
                                                     const std::vector<std::vector<int>>& nodes,
                                                     std::vector<Offer> offers);

}  // namespace riser::net
