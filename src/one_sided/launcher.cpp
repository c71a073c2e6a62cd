#include "one_sided/launcher.hpp"

#include "base/shared_words.hpp"
#include "one_sided/kernel.hpp"

namespace riser {

OneSidedLauncher::OneSidedLauncher(Options options, const Mailboxes& mailboxes)
    : options_(std::move(options)),
      scope_(options_.card),
      mailboxes_(mailboxes),
      control_(pin(Mapping::anonymous(sizeof(OneSidedControl)))),
      host_states_(options_.ranks),
      states_(host_states_.data()) {
  if (options_.card) {
    card_.emplace(Card{options_.kernels->function("riser_one_sided"),
                       KernelOrder(options_.mixes_graphs), KernelOrder(options_.mixes_graphs)});
    card_states_ = hip::upload(std::as_bytes(std::span(host_states_)), card_->deliveries.get());
    states_ = reinterpret_cast<OneSidedPeerState*>(card_states_.get());
  }
  scope_.leave();
}

OneSidedLauncher::Memory OneSidedLauncher::pin(Mapping mapping) const {
  Memory memory{std::move(mapping), {}};
  memory.address = memory.mapping.data();
  if (!options_.card) return memory;
  const hip::MemberScope scope(options_.card);
  memory.registration = hip::register_host_memory({memory.mapping.data(), memory.mapping.size()});
  memory.address = hip::device_address(memory.mapping.data());
  return memory;
}

OneSidedLauncher::Pair& OneSidedLauncher::pair_with(int rank) {
  const std::scoped_lock lock(pairs_mutex_);
  if (const auto known = pairs_.find(rank); known != pairs_.end()) return known->second;
  Pair pair{pin(mailboxes_.map_mailbox(options_.rank, rank)), {}};
  // A rank's mailbox to itself must have one address, or its caches would hold two copies.
  if (rank != options_.rank) pair.incoming = pin(mailboxes_.map_mailbox(rank, options_.rank));
  return pairs_[rank] = std::move(pair);
}

OneSidedCall::Peer OneSidedLauncher::peer(int rank) {
  const Pair& pair = pair_with(rank);
  const Memory& incoming = rank != options_.rank ? pair.incoming : pair.outgoing;
  return {reinterpret_cast<Mailbox*>(pair.outgoing.address),
          reinterpret_cast<Mailbox*>(incoming.address), static_cast<std::uint32_t>(rank), 0};
}

bool OneSidedLauncher::has_mail(int rank) {
  const Pair& pair = pair_with(rank);
  auto& box = *reinterpret_cast<Mailbox*>(
      (rank != options_.rank ? pair.incoming : pair.outgoing).mapping.data());
  return observe(box.sent) > observe(box.delivered);
}

void OneSidedLauncher::complete(OneSidedCall& call) const {
  call.control = reinterpret_cast<OneSidedControl*>(control_.address);
  call.states = states_;
}

void OneSidedLauncher::run(OneSidedCall call, hip::Stream stream) {
  complete(call);
  if (!card_) {
    OneSidedKernel(call).run();
    return;
  }
  const hip::CardScope scope(options_.card.value_or(0));
  const LaunchSite site{stream, hip::Capture::of(stream)};
  KernelOrder& order = call.puts || call.awaits_delivery ? card_->puts : card_->waits;
  order.before_kernel(site, options_.owner);
  hip::Event end = order.end_event(site);
  launch_kernel(card_->function, 1, OneSidedCall::kThreads, &call, stream, end);
  order.after_kernel(site, end);
}

void OneSidedLauncher::deliver(OneSidedCall call) {
  complete(call);
  call.delivers = true;
  if (!card_) {
    OneSidedKernel(call).run();
    return;
  }
  const hip::MemberScope scope(options_.card);
  launch_kernel(card_->function, 1, OneSidedCall::kThreads, &call, card_->deliveries.get());
  hip::check(hip::runtime().hipStreamSynchronize(card_->deliveries.get()), "deliver a put");
}

void OneSidedLauncher::finish() {
  if (!card_) return;
  const hip::MemberScope scope(options_.card);
  card_->puts.finish();
  card_->waits.finish();
}

}  // namespace riser
