// The counts of an uneven call seldom repeat, so a kept call would seldom fit.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "api/mpi/block_reader.hpp"
#include "api/mpi/held_handles.hpp"
#include "api/mpi/requests.hpp"

namespace riser::mpi {

/// Stands in for each UnevenCall on the host that has one function and root. It keeps its messages
/// and their jobs, and gives them each call's blocks. They are an UnevenCall's messages, so each
/// rank may take either.
class ReusedUnevenCall final : public Operation {
 public:
  /// A message of up to `chunk_bytes` is one chunk.
  ReusedUnevenCall(const Traits& traits, int root, const Membership& membership,
                   std::uint64_t chunk_bytes);

  /// Does the work before the stage. It refuses, and leaves the buffers alone, if the last call is
  /// still open, or if this one may be wrong or on a card, or needs much scratch memory.
  bool begin(const Arguments& arguments);

  // A blocking call runs the stage and then ends.

  [[nodiscard]] Stage stage() { return calls_; }
  void end() {
    if (!packings_.empty()) unpack_blocks();
    is_open_.store(false, std::memory_order_release);
  }

  // Any other is started.

  void give_request(const Arguments& arguments, ErrorComm error_comm);
  Stage next_stage() override;
  void stay_open() override;
  void complete(const Error* error) override;

 private:
  /// A block that travels through the scratch memory.
  struct Packing {
    Elements elements;
    StageCall* message;
  };

  template <Function Called>
  [[gnu::flatten, gnu::noinline]] bool begin(const Arguments& arguments);
  void set_block(StageCall& message, const Block& block, bool apart);
  bool pack_blocks();
  void unpack_blocks() const;

  int rank_;
  std::uint64_t chunk_bytes_;
  std::vector<StageCall> calls_;  ///< The first is the marker.
  /// By call, its job for when it is not empty, if it is, and the other way round.
  std::vector<std::optional<Job>> other_jobs_;
  BlockType input_type_;
  BlockType output_type_;
  std::vector<Packing> packings_;
  std::vector<std::byte> scratch_;

  /// Any thread may complete a call, which hands all else back to the one that begins the next.
  std::atomic<bool> is_open_ = false;
  bool has_given_stage_ = false;
  std::optional<Request> request_;
  std::optional<HeldHandles> held_;
};

/// Those of a communicator.
class ReusedUnevenCalls {
 public:
  ReusedUnevenCalls(const Membership& membership, std::uint64_t chunk_bytes)
      : membership_(membership), chunk_bytes_(chunk_bytes) {}

  static bool serves(const Arguments& arguments) {
    const Traits& traits = traits_of(arguments.function);
    return traits.pattern == Pattern::uneven && !traits.shape.reduces &&
           arguments.form != Form::persistent;
  }

  /// Null if the root is no rank. It lasts as long as this.
  const std::shared_ptr<ReusedUnevenCall>* find(const Arguments& arguments) {
    const auto& by_root = calls_[static_cast<std::size_t>(arguments.function)];
    const auto root = static_cast<std::size_t>(arguments.root);
    return root < by_root.size() && by_root[root] ? &by_root[root] : add(arguments);
  }

 private:
  const std::shared_ptr<ReusedUnevenCall>* add(const Arguments& arguments);

  const Membership& membership_;
  std::uint64_t chunk_bytes_;
  /// By function and root.
  std::array<std::vector<std::shared_ptr<ReusedUnevenCall>>, kFunctions.size()> calls_;
};

}  // namespace riser::mpi
