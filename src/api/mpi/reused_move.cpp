#include "api/mpi/reused_move.hpp"

#include <cstring>

namespace riser::mpi {
namespace {

template <Function Called>
class ReusedMove final : public ReusedCall {
 public:
  ReusedMove(int root, const Membership& membership, std::uint64_t chunk_bytes)
      : ReusedCall(marker_call(traits_of(Called).collective, root), membership, chunk_bytes) {}

 private:
  static constexpr Shape kShape = traits_of(Called).shape;
  static constexpr bool kScatters = Called == Function::Scatterv;
  static constexpr bool kHasTypes = Called == Function::Alltoallw;

  /// A block that travels through the scratch memory.
  struct Packing {
    Elements elements;
    StageCall* message;
  };

  [[gnu::flatten]] bool take_blocks(const Arguments& arguments) override {
    const bool is_root = !kShape.has_root() || arguments.root == rank_;
    const bool is_in_place =
        is_root && (kScatters ? arguments.receive : arguments.send).address == MPI_IN_PLACE;
    const bool is_overwritten = is_in_place && kShape.splits_input() && !kScatters;
    const bool has_input =
        kShape.input_blocks(1, is_root) != 0 && (kShape.splits_input() || !is_in_place);
    const bool has_output =
        kShape.output_blocks(1, is_root) != 0 && (kShape.splits_output() || !is_in_place);
    BlockReader<kShape.splits_input(), kHasTypes> input(
        is_overwritten ? arguments.receive : arguments.send, input_type_);
    BlockReader<kShape.splits_output(), kHasTypes> output(arguments.receive, output_type_);
    if ((has_input && !input.open()) || (has_output && !output.open())) return false;

    packings_.clear();
    Block source;
    for (StageCall& message : messages()) {
      const int peer = message.call.root;
      const bool is_found = !is_send(message) ? output.find(peer, source)
                            : has_input       ? input.find(peer, source)
                                              : output.find(rank_, source);
      if (!is_found) return false;
      set_block(message, source);
      if (source.gapped != nullptr || (is_overwritten && is_send(message))) [[unlikely]]
        packings_.push_back({source.elements(), &message});
    }
    Block target;
    if (is_root &&
        ((has_input && !input.find(rank_, source)) || (has_output && !output.find(rank_, target))))
      return false;
    const bool copies = is_root && !is_in_place;
    if ((copies && source.bytes != target.bytes) ||
        ((!input.are_surely_on_host() || !output.are_surely_on_host()) && !are_all_on_host()) ||
        (!packings_.empty() && !pack_blocks()))
      return false;

    if (copies && (source.gapped != nullptr || target.gapped != nullptr)) {
      copy(source.elements(), target.elements());
    } else if (copies && source.address != target.address) {
      std::memcpy(target.address, source.address, source.bytes);
    }
    return true;
  }

  /// Says whether they fit.
  [[gnu::noinline]] bool pack_blocks() {
    std::uint64_t bytes = 0;
    for (const Packing& packing : packings_) {
      bytes += packing.elements.bytes();
      if (!reserve_scratch(bytes)) return false;
    }
    std::byte* room = scratch();
    for (const auto& [elements, message] : packings_) {
      set_address(*message, room);
      if (is_send(*message)) pack(elements, room);
      room += elements.bytes();
    }
    return true;
  }

  void finish() override {
    for (const auto& [elements, message] : packings_) {
      if (!is_send(*message)) unpack(static_cast<const std::byte*>(message->call.output), elements);
    }
  }

  void hold_handles(HeldHandles& held) const override {
    for (const Packing& packing : packings_) held.add_type(packing.elements.type);
  }

  BlockType input_type_;
  BlockType output_type_;
  std::vector<Packing> packings_;
};

}  // namespace

std::shared_ptr<ReusedCall> make_reused_move(Function function, int root,
                                             const Membership& membership,
                                             std::uint64_t chunk_bytes) {
  switch (function) {
    using enum Function;
    case Gatherv:
      return std::make_shared<ReusedMove<Gatherv>>(root, membership, chunk_bytes);
    case Scatterv:
      return std::make_shared<ReusedMove<Scatterv>>(root, membership, chunk_bytes);
    case Allgatherv:
      return std::make_shared<ReusedMove<Allgatherv>>(root, membership, chunk_bytes);
    case Alltoallv:
      return std::make_shared<ReusedMove<Alltoallv>>(root, membership, chunk_bytes);
    default:
      return std::make_shared<ReusedMove<Alltoallw>>(root, membership, chunk_bytes);
  }
}

}  // namespace riser::mpi
