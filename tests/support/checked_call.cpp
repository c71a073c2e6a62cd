#include "tests/support/checked_call.hpp"

#include <algorithm>
#include <bit>
#include <random>

namespace riser::test {
namespace {

Bytes expected_output(const Case& spec, const Data& data, int ranks) {
  if (spec.kind == Kind::all_reduce) return data.reduced(ranks);
  if (spec.kind == Kind::broadcast) return data.input(spec.root);
  Bytes all;
  for (int rank = 0; rank < ranks; ++rank)
    std::ranges::copy(data.input(rank), std::back_inserter(all));
  return all;
}

}  // namespace

CheckedCall::CheckedCall(const TestRank& self, const Case& spec) : self_(self), spec_(spec) {
  const Data data{spec.type, spec.op, spec.count, spec.seed};
  // Buffers that a rank ignores are null.
  const bool sends = spec.kind != Kind::broadcast || self.rank == spec.root;
  const bool receives = spec.kind != Kind::gather || self.rank == spec.root;
  const bool in_place = spec.in_place && sends && receives;
  if (sends) input_ = data.input(self.rank);
  if (receives) {
    expected_ = expected_output(spec, data, self.size);
    const std::size_t own_block = spec.kind == Kind::gather ? self.rank * input_.size() : 0;
    Bytes initial(expected_.size(), std::byte{0xee});
    if (in_place) std::ranges::copy(input_, initial.data() + own_block);
    receive_ =
        std::make_unique<Buffer>(self, initial, spec.misaligned ? (spec.seed + self.rank) % 16 : 0);
    if (in_place) sendbuff_ = receive_->data() + own_block;
  }
  if (sends && !in_place) {
    send_ = std::make_unique<Buffer>(
        self, input_, spec.misaligned ? (3 * spec.seed + 5 * std::size_t(self.rank) + 1) % 16 : 0);
    sendbuff_ = send_->data();
  }
}

ncclResult_t CheckedCall::start(hipStream_t stream) const {
  void* recvbuff = receive_ ? receive_->data() : nullptr;
  if (spec_.kind == Kind::all_reduce) {
    return ncclAllReduce(sendbuff_, recvbuff, spec_.count, spec_.type, spec_.op, self_.comm,
                         stream);
  }
  const auto call = spec_.kind == Kind::broadcast ? ncclBroadcast : ncclGather;
  return call(sendbuff_, recvbuff, spec_.count, spec_.type, spec_.root, self_.comm, stream);
}

void CheckedCall::verify() const {
  SCOPED_TRACE(
      testing::Message() << "rank " << self_.rank << ", kind " << static_cast<int>(spec_.kind)
                         << ", count " << spec_.count << ", type " << spec_.type << ", op "
                         << spec_.op << ", root " << spec_.root << ", in place " << spec_.in_place
                         << ", misaligned " << spec_.misaligned << ", seed " << spec_.seed);
  if (receive_) {
    EXPECT_TRUE(same_bytes(receive_->read(), expected_));
  }
  if (send_) {
    EXPECT_TRUE(same_bytes(send_->read(), input_));
  }
}

void check(const TestRank& self, const Case& spec) { check_together(self, {spec}, false); }

void check_together(const TestRank& self, const std::vector<Case>& cases, bool grouped) {
  std::vector<CheckedCall> calls;
  calls.reserve(cases.size());
  for (const Case& spec : cases) calls.emplace_back(self, spec);
  if (grouped) ncclGroupStart();
  for (const CheckedCall& call : calls) EXPECT_NCCL(call.start());
  if (grouped) {
    EXPECT_NCCL(ncclGroupEnd());
  }
  EXPECT_NCCL(self.finish());
  for (const CheckedCall& call : calls) call.verify();
}

std::vector<Case> random_cases(std::uint64_t seed, int cases, int ranks, std::size_t max_count) {
  std::mt19937_64 random(seed);
  const auto some_count = [&] {
    const std::size_t limit = max_count >> random() % std::bit_width(max_count);
    return random() % (limit + 1);
  };
  std::vector<Case> list(cases);
  for (Case& spec : list) {
    spec = {.kind = static_cast<Kind>(random() % 3),
            .count = some_count(),
            .type = static_cast<ncclDataType_t>(random() % ncclNumTypes),
            .op = static_cast<ncclRedOp_t>(random() % ncclNumOps),
            .root = static_cast<int>(random() % ranks),
            .in_place = random() % 2 == 0,
            .misaligned = random() % 2 == 0,
            .seed = random() % 1'000'000};
  }
  return list;
}

}  // namespace riser::test
