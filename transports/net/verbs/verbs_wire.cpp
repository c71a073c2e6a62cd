#include "transports/net/verbs/verbs_wire.hpp"

#include <arpa/inet.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "transports/net/verbs/adapter.hpp"
#include "transports/net/verbs/connect_request.hpp"
#include "transports/net/verbs/request_queue.hpp"

namespace riser::verbs {
namespace {

using net::Area;
using net::Notice;

constexpr int kCompletionsAtOnce = 32;
constexpr std::uint32_t kPacketNumberMask = 0xffffff;

class Connection final : public VerbsWire {
 public:
  explicit Connection(std::shared_ptr<Adapter> adapter);

  [[nodiscard]] std::string connect_request() const override;
  void accept(std::string_view request) override;
  [[nodiscard]] std::string path() const override { return path_; }

  Area send_from(std::span<std::byte> memory) override { return add_area(memory, false); }
  Area receive_into(std::span<std::byte> memory) override { return add_area(memory, true); }
  void write(const Area& from, const Area& to, std::size_t offset, std::size_t bytes,
             Notice notice) override;
  void notify(Notice notice) override { requests_.queue({.immediate = notice}); }
  void send() override { post(false); }
  void progress(std::vector<Notice>& arrived) override;
  [[nodiscard]] bool flushed() const override { return requests_.flushed(); }
  [[nodiscard]] pollfd prepare_sleep() override;

 private:
  void make_queue_pair();
  void modify(ibv_qp_attr attributes, int mask, std::string_view action);
  [[nodiscard]] ibv_ah_attr route_to(const ConnectRequest& peer, const GidPair& gids) const;
  Area add_area(std::span<std::byte> memory, bool peer_writes);

  void post(bool heartbeat);
  [[nodiscard]] ibv_send_wr work_for(const Request& request, ibv_sge& piece) const;
  void post_receives(int count);
  /// Says whether the peer has acknowledged anything.
  bool collect(std::vector<Notice>& arrived);

  void check(int result, std::string_view action);
  void note_failure(ibv_wc_status status);
  void note_silence(std::string_view detail);
  [[nodiscard]] std::string describe_port() const;

  // The queue pair is released first, which stops all use of the rest.
  std::shared_ptr<Adapter> adapter_;
  Channel channel_;
  CompletionQueue completions_;
  std::vector<Registration> areas_;
  QueuePair queue_pair_;

  std::uint32_t inline_bytes_ = 0;
  std::uint32_t mtu_bytes_ = 0;
  std::uint32_t first_packet_ = random_number() & kPacketNumberMask;
  std::optional<ConnectRequest::Head> peer_;
  std::string path_;
  /// Until something has been sent either way, the peer may not have accepted.
  bool in_use_ = false;
  RequestQueue requests_;
  KeepAlive keep_alive_;
  std::optional<Error> failure_;

  std::vector<Request> batch_;
  std::array<ibv_send_wr, RequestQueue::kSendDepth> works_{};
  std::array<ibv_sge, RequestQueue::kSendDepth> pieces_{};
};

Connection::Connection(std::shared_ptr<Adapter> adapter)
    : adapter_(std::move(adapter)), keep_alive_(adapter_->options().timeout_seconds()) {
  reserve_standard_descriptors();
  channel_.reset(ibv().create_comp_channel(adapter_->context()));
  if (!channel_ || fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0)
    fail_with_errno("make an RDMA completion channel");
  // After a failure, even unsignalled requests complete.
  completions_.reset(ibv().create_cq(adapter_->context(),
                                     RequestQueue::kSendDepth + RequestQueue::kReceiveDepth,
                                     nullptr, channel_.get(), 0));
  if (!completions_) adapter_->fail_to_lock("make a completion queue");
  make_queue_pair();

  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = adapter_->port().number;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  modify(attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "start a queue pair");
  post_receives(RequestQueue::kReceiveDepth);
  if (failure_) throw Error(*failure_);
}

void Connection::make_queue_pair() {
  // No call tells how much a device can take inline.
  for (const std::uint32_t bytes : {256, 96, 32, 0}) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = completions_.get();
    attributes.qp_type = IBV_QPT_RC;
    attributes.cap = {RequestQueue::kSendDepth, RequestQueue::kReceiveDepth, 1, 1, bytes};
    queue_pair_.reset(ibv().create_qp(adapter_->domain(), &attributes));
    inline_bytes_ = bytes;
    if (queue_pair_) return;
  }
  adapter_->fail_to_lock("make a queue pair");
}

void Connection::modify(ibv_qp_attr attributes, int mask, std::string_view action) {
  const auto attempt = [&] {
    return ibv().modify_qp(queue_pair_.get(), &attributes, mask | IBV_QP_STATE);
  };
  int cause = attempt();
  // RoCE waits a second for the peer's Ethernet address, and only then is a lost query sent again.
  if (cause == ETIMEDOUT) cause = attempt();
  if (cause != 0) {
    fail(ErrorCode::system, "cannot {} on {}: {}", action, adapter_->port().name(),
         cause_of(cause));
  }
}

std::string Connection::connect_request() const {
  const Port& port = adapter_->port();
  return ConnectRequest{
      {.queue_pair = queue_pair_->qp_num,
       .first_packet = first_packet_,
       .mtu_bytes = port.mtu_bytes,
       .scratch_address = reinterpret_cast<std::uintptr_t>(adapter_->scratch().addr),
       .scratch_key = adapter_->scratch().rkey,
       .lid = port.lid,
       .needs_global_route = port.needs_global_route},
      port.gids}
      .encode();
}

ibv_ah_attr Connection::route_to(const ConnectRequest& peer, const GidPair& gids) const {
  const Port& port = adapter_->port();
  ibv_ah_attr route{};
  route.port_num = port.number;
  route.sl = adapter_->options().service_level;
  route.dlid = peer.head.lid;
  const bool one_subnet = std::equal(&gids.own.bytes[0], &gids.own.bytes[8], &gids.peer.bytes[0]);
  if (gids.own.kind == GidKind::infiniband && one_subnet && !port.needs_global_route &&
      peer.head.needs_global_route == 0) {
    return route;
  }
  route.is_global = 1;
  route.grh.dgid = std::bit_cast<ibv_gid>(gids.peer.bytes);
  route.grh.sgid_index = gids.own.index;
  route.grh.hop_limit = 255;
  route.grh.traffic_class = adapter_->options().traffic_class;
  return route;
}

void Connection::accept(std::string_view request) {
  const Port& port = adapter_->port();
  const ConnectRequest peer = ConnectRequest::decode(request);
  const GidPair gids = pair_gids(port.gids, peer.gids);
  mtu_bytes_ = std::min(port.mtu_bytes, peer.head.mtu_bytes);

  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.ah_attr = route_to(peer, gids);
  receiving.path_mtu = static_cast<ibv_mtu>(std::countr_zero(mtu_bytes_ / 128));
  receiving.dest_qp_num = peer.head.queue_pair;
  receiving.rq_psn = peer.head.first_packet & kPacketNumberMask;
  receiving.max_dest_rd_atomic = 1;
  receiving.min_rnr_timer = 12;  // 0.64 ms
  modify(receiving,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         formatted("reach {}", gids.peer.text()));

  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = first_packet_;
  sending.timeout = adapter_->options().timeout;
  sending.retry_cnt = adapter_->options().retries;
  // Credits leave no message without a receive. Endless retries would only hide a fault in them.
  sending.rnr_retry = 3;
  sending.max_rd_atomic = 1;
  modify(sending,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC,
         "finish a connection");

  peer_ = peer.head;
  const bool by_lid = receiving.ah_attr.is_global == 0;
  path_ = formatted("{}, {}, {} {}", port.name(), name_of(gids.own.kind), by_lid ? "LID" : "GID",
                    by_lid ? int{port.lid} : int{gids.own.index});
}

Area Connection::add_area(std::span<std::byte> memory, bool peer_writes) {
  const ibv_mr& area = *areas_.emplace_back(adapter_->lock(memory, peer_writes));
  return {reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(),
          peer_writes ? area.rkey : area.lkey};
}

void Connection::write(const Area& from, const Area& to, std::size_t offset, std::size_t bytes,
                       Notice notice) {
  const std::uint64_t room = std::min(from.bytes, to.bytes);
  if (offset > room || bytes > room - offset || !std::in_range<std::int32_t>(bytes))
    fail(ErrorCode::internal, "a write of {} bytes at {} does not fit {} bytes", bytes, offset,
         room);
  requests_.queue({.immediate = notice,
                   .bytes = static_cast<std::uint32_t>(bytes),
                   .from_key = static_cast<std::uint32_t>(from.key),
                   .to_key = static_cast<std::uint32_t>(to.key),
                   .from = from.address + offset,
                   .to = to.address + offset});
}

ibv_send_wr Connection::work_for(const Request& request, ibv_sge& piece) const {
  ibv_send_wr work{};
  work.wr_id = request.number;
  work.opcode = request.kind == Request::Kind::message ? IBV_WR_RDMA_WRITE_WITH_IMM
                : request.kind == Request::Kind::grant ? IBV_WR_SEND_WITH_IMM
                                                       : IBV_WR_RDMA_WRITE;
  work.imm_data = htonl(request.immediate);
  if (request.signalled) work.send_flags |= IBV_SEND_SIGNALED;
  if (request.bytes != 0) {
    piece = {request.from, request.bytes, request.from_key};
    work.wr.rdma = {request.to, request.to_key};
  } else {
    work.wr.rdma = {peer_->scratch_address, peer_->scratch_key};
    // To some adapters an entry of no bytes means 2 GiB, so an empty request has none.
    if (request.number > 1 || request.kind == Request::Kind::grant) return work;
    // The first fills a packet, so that a probe fails where a switch takes less than the ports.
    const ibv_mr& scratch = adapter_->scratch();
    piece = {reinterpret_cast<std::uintptr_t>(scratch.addr), mtu_bytes_, scratch.lkey};
  }
  work.sg_list = &piece;
  work.num_sge = 1;
  if (piece.length <= inline_bytes_) work.send_flags |= IBV_SEND_INLINE;
  return work;
}

void Connection::post(bool heartbeat) {
  if (!peer_ || failure_) return;
  requests_.take(batch_, heartbeat);
  if (batch_.empty()) return;
  in_use_ = true;
  for (std::size_t i = 0; i < batch_.size(); ++i) {
    works_[i] = work_for(batch_[i], pieces_[i]);
    if (i > 0) works_[i - 1].next = &works_[i];
  }
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(queue_pair_.get(), works_.data(), &refused), "post a write");
}

void Connection::post_receives(int count) {
  // Nothing lands in a receive: it only brings the immediate.
  std::array<ibv_recv_wr, kCompletionsAtOnce> works;
  for (; count > 0; count -= kCompletionsAtOnce) {
    const int chain = std::min(count, kCompletionsAtOnce);
    for (int i = 0; i < chain; ++i)
      works[i] = {0, i + 1 < chain ? &works[i + 1] : nullptr, nullptr, 0};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(queue_pair_.get(), works.data(), &refused), "post a receive");
  }
}

bool Connection::collect(std::vector<Notice>& arrived) {
  bool acknowledged = false;
  std::array<ibv_wc, kCompletionsAtOnce> completions;
  // This ends, since the peer gets no credits meanwhile.
  for (int count = kCompletionsAtOnce; count == kCompletionsAtOnce;) {
    count = ibv_poll_cq(completions_.get(), kCompletionsAtOnce, completions.data());
    if (count < 0) check(EIO, "read completions");
    int receives = 0;
    for (const ibv_wc& completion : std::span(completions).first(std::max(count, 0))) {
      if (completion.status != IBV_WC_SUCCESS) {
        note_failure(completion.status);
      } else if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        arrived.push_back(ntohl(completion.imm_data));
        requests_.received_message();
        in_use_ = true;
        ++receives;
      } else if (completion.opcode == IBV_WC_RECV) {
        requests_.received_grant(ntohl(completion.imm_data));
        ++receives;
      } else {
        requests_.completed(completion.wr_id);
        acknowledged = true;
      }
    }
    if (!failure_) post_receives(receives);
  }
  return acknowledged;
}

void Connection::progress(std::vector<Notice>& arrived) {
  // Read before the completions, so that time spent off the processor never counts as silence.
  const auto now = KeepAlive::Clock::now();
  const bool acknowledged = collect(arrived);
  const auto health = in_use_ ? keep_alive_.take(now, acknowledged, requests_.awaits_completion())
                              : KeepAlive::Health::healthy;
  if (health == KeepAlive::Health::lost)
    note_silence(formatted("for {:.0f} s", adapter_->options().timeout_seconds()));
  post(health == KeepAlive::Health::needs_heartbeat);
  if (failure_) throw Error(*failure_);
}

pollfd Connection::prepare_sleep() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv().get_cq_event(channel_.get(), &queue, &unused) == 0) ibv().ack_cq_events(queue, 1);
  check(ibv_req_notify_cq(completions_.get(), 0), "ask for completion events");
  return {channel_->fd, POLLIN, 0};
}

void Connection::check(int result, std::string_view action) {
  if (result == 0 || failure_) return;
  failure_.emplace(ErrorCode::system, formatted("cannot {} on {}: {}", action,
                                                adapter_->port().name(), cause_of(result)));
}

void Connection::note_failure(ibv_wc_status status) {
  if (failure_) return;
  if (status == IBV_WC_RETRY_EXC_ERR) {
    note_silence(formatted("in {} tries", adapter_->options().retries + 1));
  } else {
    failure_.emplace(ErrorCode::remote, formatted("the connection broke ({}) over {}",
                                                  ibv().wc_status_str(status), describe_port()));
  }
}

void Connection::note_silence(std::string_view detail) {
  if (failure_) return;
  failure_.emplace(ErrorCode::remote,
                   formatted("nothing was acknowledged {} over {}", detail, describe_port()));
}

std::string Connection::describe_port() const {
  const Port& port = adapter_->port();
  reserve_standard_descriptors();
  const bool up = attributes_of(adapter_->context(), port.number).state == IBV_PORT_ACTIVE;
  return formatted("{}{}", port.name(), up ? "" : ", which is down");
}

}  // namespace

std::unique_ptr<VerbsWire> VerbsWire::create(std::shared_ptr<Adapter> adapter) {
  return std::make_unique<Connection>(std::move(adapter));
}

}  // namespace riser::verbs
