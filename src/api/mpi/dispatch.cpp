#include "api/mpi/dispatch.hpp"

#include <climits>

#include "api/mpi/cards.hpp"
#include "api/mpi/comm_state.hpp"
#include "api/mpi/report.hpp"
#include "api/mpi/staging.hpp"
#include "api/mpi/type_signature.hpp"
#include "base/error.hpp"
#include "base/last_error.hpp"
#include "collectives/shape.hpp"
#include "status/finding.hpp"

namespace riser::mpi {
namespace {

/// One call on a communicator that exists.
class Handler {
 public:
  Handler(const Arguments& arguments, const PassOn& pass_on, CommState& comm_state)
      : arguments_(arguments),
        pass_on_(pass_on),
        comm_state_(comm_state),
        shape_(shape_of(arguments.collective)),
        exchange_{{arguments.send}, {arguments.receive}},
        peers_(comm_state.membership()) {}

  int run() {
    if (!exchange_.describe(arguments_, comm_state_.membership()))
      return pass_on(Outcome::arguments);
    exchange_.locate();

    // From here on, only what is equal on all ranks may decide.
    if (comm_state_.membership().is_inter()) return pass_on(Outcome::communicator);
    if (is_uneven() && !shape_.has_root()) return pass_on(Outcome::arguments);
    const std::optional<Arithmetic> arithmetic =
        shape_.reduces ? arithmetic_of(arguments_.send.type, arguments_.op)
                       : Arithmetic{DataType::uint8, ReduceOp::sum};
    if (!arithmetic) return decline(Outcome::reduction);
    // Some rank may have to pack, and MPI_Pack counts in an int.
    const MPI_Count bytes = block_bytes();
    if (bytes == 0 || (bytes > INT_MAX && !shape_.reduces)) return decline(Outcome::size);
    CommPair* comm_pair = comm_state_.comm_pair_for(bytes, peers_);
    if (comm_pair == nullptr)
      return pass_on(comm_state_.is_warming_up() ? Outcome::warming_up : Outcome::communicator);

    try {
      Call call{arguments_.collective,
                nullptr,
                nullptr,
                bytes / element_bytes(arithmetic->type),
                arithmetic->type,
                arithmetic->op,
                arguments_.root};
      call.intent.content = shape_.reduces ? arithmetic->content : content();
      record(arguments_.collective, serve(*comm_pair, call));
    } catch (...) {
      comm_pair->abort();
      throw;
    }
    return MPI_SUCCESS;
  }

 private:
  /// A root goes by its own block, as the others do.
  [[nodiscard]] MPI_Count block_bytes() const {
    const auto& [send, receive] = exchange_;
    const bool by_send = receive.blocks() == 0 || (send.blocks() != 0 && !shape_.splits_input());
    return (by_send ? send : receive).block_bytes();
  }

  [[nodiscard]] bool is_uneven() const {
    const auto& [send, receive] = exchange_;
    return send.blocks() != 0 && receive.blocks() != 0 &&
           send.block_bytes() != receive.block_bytes();
  }

  /// Of a call that only moves data.
  [[nodiscard]] Content content() const {
    const auto of = [](const Operand& operand) {
      return operand.blocks() == 0 ? Content::any : content_of(operand.type, operand.count);
    };
    const auto& [send, receive] = exchange_;
    const Content sent = of(send);
    if (send.blocks() != 0 && send.type == receive.type && send.count == receive.count) return sent;
    const Content received = of(receive);
    // If the sizes differ too, that is the better message.
    if (sent != received && sent != Content::any && received != Content::any && !is_uneven()) {
      fail(ErrorCode::invalid_usage, "rank {} sends {}, but receives {}", peers_.rank(),
           describe(sent), describe(received));
    }
    return sent != Content::any ? sent : received;
  }

  /// The one card that has all this rank's buffers, in a form that a kernel can take.
  [[nodiscard]] std::optional<int> common_card() const {
    const auto& [send, receive] = exchange_;
    if (!send.layout.dense || !receive.layout.dense) return std::nullopt;
    if (send.blocks() == 0) return receive.card;
    return receive.blocks() == 0 || receive.card == send.card ? send.card : std::nullopt;
  }

  /// For a reason in the arguments, on which the ranks may disagree.
  int decline(Outcome reason) {
    if (CommPair* comm_pair = comm_state_.comm_pair()) comm_pair->skip(arguments_.collective);
    return pass_on(reason);
  }

  int pass_on(Outcome reason) {
    record(arguments_.collective, reason);
    const HostStaging send(exchange_.send);
    const HostStaging receive(exchange_.receive);
    const int result = pass_on_(exchange_.send.address, displaced(exchange_.receive.address, 0));
    if (result == MPI_SUCCESS) receive.deliver(arguments_.comm);
    return result;
  }

  Outcome serve(CommPair& comm_pair, const Call& call) {
    require_known_buffers();
    if (is_uneven()) {
      fail(ErrorCode::invalid_usage, "the root sends blocks of {} bytes, but receives blocks of {}",
           exchange_.send.block_bytes(), exchange_.receive.block_bytes());
    }
    if (comm_pair.tries_cards()) {
      const std::optional<int> card = common_card();
      if (comm_pair.run_on_cards(card ? with_buffers(call, input(), output()) : call, card, peers_))
        return Outcome::on_cards;
    }
    const HostStaging send(exchange_.send);
    const HostStaging receive(exchange_.receive);
    const PackedBlocks source = input();
    const PackedBlocks target = output();
    source.pack(arguments_.comm);
    comm_pair.run_on_host(with_buffers(call, source, target), peers_);
    target.unpack(arguments_.comm);
    receive.deliver(arguments_.comm);
    return exchange_.send.card || exchange_.receive.card ? Outcome::staged : Outcome::on_host;
  }

  [[nodiscard]] PackedBlocks input() const {
    const auto& [send, receive] = exchange_;
    if (receive.blocks_read == 0) return {send, 0, send.blocks_read};
    if (shape_.splits_output() && !shape_.splits_input()) return {receive, peers_.rank(), 1};
    return {receive, 0, receive.blocks_read};
  }

  [[nodiscard]] PackedBlocks output() const {
    return {exchange_.receive, 0, exchange_.receive.blocks_written};
  }

  /// A root that MPI gives nothing is in place to Riser.
  [[nodiscard]] Call with_buffers(Call call, const PackedBlocks& source,
                                  const PackedBlocks& target) const {
    call.input = source.data();
    call.output =
        exchange_.receive.blocks_written != 0
            ? target.data()
            : displaced(call.input, -shape_.in_place_shift(peers_.rank()) * block_bytes());
    return call;
  }

  const Arguments& arguments_;
  const PassOn& pass_on_;
  CommState& comm_state_;
  Shape shape_;
  Exchange exchange_;
  LibraryPeers peers_;
};

int raise(const Arguments& arguments, const Error& error) {
  record_error(function_name(arguments.collective), error.what());
  PMPI_Comm_call_errhandler(arguments.comm, MPI_ERR_OTHER);
  return MPI_ERR_OTHER;
}

}  // namespace

/// Other exceptions are those of the program's own error handlers and operations.
int dispatch(const Arguments& arguments, const PassOn& pass_on) try {
  if (CommState* comm_state = comm_state_of(arguments.comm))
    return Handler(arguments, pass_on, *comm_state).run();
  record(arguments.collective, Outcome::communicator);
  return pass_on(arguments.send.address, displaced(arguments.receive.address, 0));
} catch (const LibraryError& error) {
  return error.code;
} catch (const Error& error) {
  return raise(arguments, error);
} catch (const std::bad_alloc&) {
  return raise(arguments, current_error());
}

}  // namespace riser::mpi
