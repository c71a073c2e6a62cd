#include "api/mpi/dispatch.hpp"

#include "api/mpi/cards.hpp"
#include "api/mpi/comm_state.hpp"
#include "api/mpi/even_call.hpp"
#include "api/mpi/local_reduction.hpp"
#include "api/mpi/report.hpp"
#include "api/mpi/uneven_call.hpp"
#include "base/error.hpp"

namespace riser::mpi {
namespace {

/// From about here, Open MPI's senders wait for their receivers too.
constexpr MPI_Count kLeastVotedBytes = 4 << 10;

void run_on_host(RecentCall& recent, CommState& comm_state) {
  Runner& runner = comm_state.comm_pair()->host();
  if (recent.operation) return recent.operation->run(runner, comm_state.peers());
  runner.run({&recent.call, 1}, comm_state.peers());
}

void start_on_host(const RecentCall& recent, const Arguments& arguments, CommState& comm_state) {
  recent.operation->request().renew(arguments.request);
  const std::shared_ptr<Operation> operation = recent.operation;
  if (!comm_state.comm_pair()->host().start(operation)) comm_state.recent_calls().drop(arguments);
  progress_now_and_then();
}

/// A call that fails on this rank alone must not leave the others waiting.
auto abort_on_error(CommState& comm_state, const auto& body) try { return body(); } catch (...) {
  comm_state.recent_calls().clear();
  comm_state.comm_pair()->abort();
  throw;
}

/// One call on a communicator that exists.
class Handler {
 public:
  Handler(const Arguments& arguments, const PassOn& pass_on, CommState& comm_state)
      : arguments_(arguments), pass_on_(pass_on), comm_state_(comm_state), exchange_(arguments) {}

  int run() {
    if (!exchange_.describe(arguments_, comm_state_.membership()) ||
        (arguments_.form != Form::blocking && arguments_.request == nullptr))
      return pass_on(Outcome::arguments);
    has_mixed_blocks_ = !exchange_.locate();

    // From here on, only what is equal on all ranks may decide.
    const Traits& traits = *exchange_.traits;
    if (const Membership& membership = comm_state_.membership(); !membership.can_be_served())
      return pass_on(membership.size == 1 && !membership.is_inter() ? Outcome::one_rank
                                                                    : Outcome::communicator);
    if (traits.pattern == Pattern::neighbours ||
        (arguments_.form != Form::blocking && !covers(comm_state_.request_support(), arguments_)))
      return pass_on(Outcome::function);
    if (traits.pattern != Pattern::barrier) {
      if (const std::optional<Outcome> reason = examine_data()) return decline(*reason);
    }
    return arguments_.form == Form::persistent ? make_persistent() : serve();
  }

 private:
  void require_unmixed_blocks() const {
    if (has_mixed_blocks_) {
      fail(ErrorCode::invalid_usage,
           "the blocks of one buffer must all lie on the host, or all on one card");
    }
  }

  void require_usable_buffers() const {
    require_known_buffers();
    require_unmixed_blocks();
  }

  /// Gives the reason if the call is not to be served.
  std::optional<Outcome> examine_data() {
    const Traits& traits = *exchange_.traits;
    if (traits.shape.reduces) {
      const std::optional<Arithmetic> arithmetic =
          arithmetic_of(arguments_.receive.type, arguments_.op);
      if (!arithmetic) return Outcome::reduction;
      arithmetic_ = *arithmetic;
      bytes_ = exchange_.source().first.bytes();
    } else if (traits.pattern == Pattern::even) {
      if (has_unequal_blocks(exchange_) && !traits.shape.has_root()) return Outcome::arguments;
      bytes_ = block_bytes_of(exchange_);
    } else {
      return std::nullopt;
    }
    return bytes_ == 0 ? std::optional(Outcome::size) : std::nullopt;
  }

  /// Whether the call is one collective of Riser's that has data.
  [[nodiscard]] bool is_even() const {
    return exchange_.traits->pattern == Pattern::even && !arithmetic_.needs_mpi;
  }

  /// Whether a rank may wait for all the others in this call, as it would in MPI's.
  [[nodiscard]] bool may_synchronise() const {
    const Traits& traits = *exchange_.traits;
    return arguments_.form == Form::blocking &&
           (bytes_ > kEagerBytes || !(traits.shape.has_root() || traits.scans()));
  }

  int serve() {
    CommPair* comm_pair =
        comm_state_.comm_pair_for(bytes_, arguments_.form == Form::blocking, may_synchronise());
    if (comm_pair == nullptr)
      return pass_on(comm_state_.is_warming_up() ? Outcome::warming_up : Outcome::communicator);
    abort_on_error(comm_state_, [&] {
      require_usable_buffers();
      Outcome outcome = host_outcome();
      if (arguments_.form == Form::nonblocking) {
        start(comm_pair->host());
      } else if (run_blocking(*comm_pair)) {
        outcome = Outcome::on_cards;
      }
      record(arguments_.function, arguments_.form, outcome);
    });
    return MPI_SUCCESS;
  }

  void start(Runner& runner) {
    const std::shared_ptr<ServedCall> call = make_open_call();
    if (runner.start(call)) {
      if (RecentCall* kept = comm_state_.recent_calls().keep(arguments_, call->exchange()))
        kept->operation = call;
    }
    progress_now_and_then();
  }

  /// Says whether a kernel ran it.
  bool run_blocking(CommPair& comm_pair) {
    Peers& peers = comm_state_.peers();
    const auto votes = [&] { return is_even() && comm_pair.tries_cards() && may_synchronise(); };
    const std::optional<StageCall> call = single_call(comm_pair.barrier_token());
    if (call && votes() && comm_pair.run_on_cards(call->call, common_card(), peers)) return true;

    RecentCall once;
    RecentCall* kept = votes() ? nullptr : comm_state_.recent_calls().keep(arguments_, exchange_);
    const bool is_one_call = call && is_dense() && !exchange_.is_on_card() &&
                             !overlaps_out_of_place(call->call, exchange_.traits->shape,
                                                    exchange_.rank, exchange_.ranks);
    RecentCall& recent = kept != nullptr ? *kept : once;
    if (is_one_call) {
      recent.call = *call;
    } else {
      recent.operation = make_call(call);
    }
    run_on_host(recent, comm_state_);
    return false;
  }

  /// Collective. The vote on which persistent call to run makes each rank wait for all, where MPI
  /// lets the senders of small blocks go on.
  bool is_quicker_in_mpi() {
    const Traits& traits = *exchange_.traits;
    if (comm_state_.serves_all() || !(traits.shape.has_root() || traits.scans())) return false;
    const auto is_small = [](const Elements& block) { return block.bytes() < kLeastVotedBytes; };
    const bool are_small = std::cmp_less(bytes_, kLeastVotedBytes) && !has_mixed_blocks_ &&
                           std::ranges::all_of(exchange_.send.uneven, is_small) &&
                           std::ranges::all_of(exchange_.receive.uneven, is_small);
    return comm_state_.peers().least(are_small ? 1 : 0) != 0;
  }

  [[gnu::noinline]] int make_persistent() {
    if (is_quicker_in_mpi()) return pass_on(Outcome::size);
    if (comm_state_.is_freed()) return MPI_ERR_OTHER;
    std::shared_ptr<PersistentRunner> runner = comm_state_.persistent_runner();
    if (!runner) return pass_on(Outcome::communicator);
    try {
      require_usable_buffers();
      record(arguments_.function, arguments_.form, host_outcome());
      std::function<void()> start = runner->add(make_open_call());
      add_persistent_request(*arguments_.request, std::move(start));
    } catch (...) {
      runner->abort();
      throw;
    }
    return MPI_SUCCESS;
  }

  /// The collective of Riser's that this call is, if it is one.
  [[nodiscard]] std::optional<StageCall> single_call(std::uint8_t* barrier_token) const {
    if (exchange_.traits->pattern == Pattern::barrier)
      return StageCall{barrier_call(barrier_token)};
    return is_even() ? std::optional(call_for(exchange_, arithmetic_)) : std::nullopt;
  }

  /// It takes the exchange.
  [[gnu::noinline]] std::unique_ptr<ServedCall> make_call(const std::optional<StageCall>& single) {
    if (single) return std::make_unique<EvenCall>(std::move(exchange_), single->call);
    if (exchange_.traits->shape.reduces)
      return std::make_unique<LocalReduction>(std::move(exchange_), arithmetic_);
    return std::make_unique<UnevenCall>(std::move(exchange_));
  }

  [[gnu::noinline]] std::shared_ptr<ServedCall> make_open_call() {
    std::shared_ptr<ServedCall> call = make_call(single_call(nullptr));
    call->give_request(arguments_, comm_state_.error_comm());
    return call;
  }

  [[nodiscard]] Outcome host_outcome() const {
    return exchange_.is_on_card() ? Outcome::staged : Outcome::on_host;
  }

  [[nodiscard]] bool is_dense() const {
    return exchange_.send.first.layout.dense && exchange_.receive.first.layout.dense;
  }

  /// The one card that has all this rank's buffers, in a form that a kernel can take.
  [[nodiscard]] std::optional<int> common_card() const {
    const Operand& send = exchange_.send;
    const Operand& receive = exchange_.receive;
    if (!is_dense()) return std::nullopt;
    if (send.blocks() == 0) return receive.card;
    return receive.blocks() == 0 || receive.card == send.card ? send.card : std::nullopt;
  }

  /// For a reason in the arguments, on which the ranks may disagree.
  [[gnu::noinline]] int decline(Outcome reason) {
    const bool takes_a_number = reason != Outcome::arguments && arguments_.form != Form::persistent;
    if (CommPair* comm_pair = comm_state_.comm_pair(); comm_pair != nullptr && takes_a_number)
      comm_pair->host().skip(exchange_.traits->collective);
    return pass_on(reason);
  }

  [[gnu::noinline]] int pass_on(Outcome reason) {
    if (comm_state_.is_freed()) return MPI_ERR_OTHER;
    require_unmixed_blocks();
    record(arguments_.function, arguments_.form, reason);
    if (exchange_.is_on_card())
      return pass_on_staged(arguments_, std::move(exchange_), pass_on_, comm_state_.error_comm());
    return pass_on_(arguments_.send.address, displaced(arguments_.receive.address, 0),
                    arguments_.request);
  }

  const Arguments& arguments_;
  const PassOn& pass_on_;
  CommState& comm_state_;
  Exchange exchange_;
  Arithmetic arithmetic_{DataType::uint8, ReduceOp::sum};
  /// Of a block, where all ranks know that, and else 0.
  std::uint64_t bytes_ = 0;
  bool has_mixed_blocks_ = false;
};

[[gnu::noinline]] int handle(const Arguments& arguments, const PassOn& pass_on,
                             CommState& comm_state) {
  return Handler(arguments, pass_on, comm_state).run();
}

/// For a program that has not called MPI_Init, and so uses sessions.
[[gnu::noinline]] int dispatch_without_state(const Arguments& arguments, const PassOn& pass_on) {
  record(arguments.function, arguments.form, Outcome::communicator);
  for (const Buffer& buffer : {arguments.send, arguments.receive}) {
    if (arguments.comm != MPI_COMM_NULL && has_cards() && card_of(buffer.address)) {
      fail(ErrorCode::invalid_usage,
           "a buffer is on a card, and Riser can copy it only after MPI_Init. If your MPI takes "
           "such buffers itself, set RISER_DEVICE=host");
    }
  }
  return pass_on(arguments.send.address, displaced(arguments.receive.address, 0),
                 arguments.request);
}

/// Says whether it has.
bool serve_by_reused_call(const Arguments& arguments, CommState& comm_state) {
  const bool blocks = arguments.form == Form::blocking;
  if (!blocks && (arguments.request == nullptr || !covers(comm_state.request_support(), arguments)))
    return false;
  ReusedCalls* calls = comm_state.reused_calls();
  const auto* found = calls != nullptr ? calls->find(arguments) : nullptr;
  if (found == nullptr) return false;
  return abort_on_error(comm_state, [&] {
    ReusedCall& call = **found;
    if (!call.begin(arguments)) return false;
    Runner& runner = comm_state.comm_pair()->host();
    if (blocks) {
      runner.run(call.stage(), comm_state.peers());
      call.end();
    } else {
      call.give_request(arguments, comm_state.error_comm());
      // A copy, since an error handler may make further calls.
      runner.start(std::shared_ptr<Operation>(*found));
      progress_now_and_then();
    }
    return true;
  });
}

int dispatch_on(CommState& comm_state, const Arguments& arguments, const PassOn& pass_on) {
  if (ReusedCalls::may_serve(arguments) && serve_by_reused_call(arguments, comm_state)) {
    record(arguments.function, arguments.form, Outcome::on_host);
    return MPI_SUCCESS;
  }
  const bool blocks = arguments.form == Form::blocking;
  const bool may_repeat =
      blocks || (arguments.request != nullptr && covers(own_request_support(), arguments));
  RecentCall* recent = may_repeat ? comm_state.recent_calls().find(arguments) : nullptr;
  if (recent == nullptr) return handle(arguments, pass_on, comm_state);
  abort_on_error(comm_state, [&] {
    if (!recent->is_surely_on_host) require_known_buffers();
    blocks ? run_on_host(*recent, comm_state) : start_on_host(*recent, arguments, comm_state);
  });
  record(arguments.function, arguments.form, Outcome::on_host);
  return MPI_SUCCESS;
}

}  // namespace

/// Other exceptions are those of the program's own error handlers and operations.
int dispatch(const Arguments& arguments, const PassOn& pass_on) {
  const auto leave = [](CommState* entered) { entered->leave(); };
  std::unique_ptr<CommState, decltype(leave)> comm_state;
  const auto raise_here = [&](const Error& error) {
    return raise(name_of(arguments.function, arguments.form),
                 comm_state && comm_state->is_freed() ? MPI_COMM_NULL : arguments.comm, error);
  };
  try {
    comm_state.reset(comm_state_of(arguments.comm));
    if (!comm_state) return dispatch_without_state(arguments, pass_on);
    comm_state->enter();
    return dispatch_on(*comm_state, arguments, pass_on);
  } catch (const LibraryError& error) {
    return error.code;
  } catch (const Error& error) {
    return raise_here(error);
  } catch (const std::bad_alloc&) {
    return raise_here(current_error());
  }
}

}  // namespace riser::mpi
