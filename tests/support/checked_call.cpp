#include "tests/support/checked_call.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <random>

namespace riser::test {
namespace {

bool splits_input(Kind kind) {
  return kind == Kind::reduce_scatter || kind == Kind::scatter || kind == Kind::all_to_all;
}

Bytes expected_output(const Case& spec, const Data& data, const TestRank& self) {
  const auto own_block = [&](const Bytes& all) {
    if (!splits_input(spec.kind)) return all;
    const std::size_t bytes = all.size() / self.size;
    return Bytes(all.data() + self.rank * bytes, all.data() + (self.rank + 1) * bytes);
  };
  switch (spec.kind) {
    case Kind::all_reduce:
    case Kind::reduce:
    case Kind::reduce_scatter:
      return own_block(data.reduced(self.size));
    case Kind::all_reduce_with_bias:
      return data.reduced(self.size, self.rank);
    case Kind::broadcast:
    case Kind::scatter:
      return own_block(data.input(spec.root));
    case Kind::shift:
      return data.input((self.rank + self.size - spec.root) % self.size);
    default:
      Bytes all;
      for (int rank = 0; rank < self.size; ++rank)
        std::ranges::copy(own_block(data.input(rank)), std::back_inserter(all));
      return all;
  }
}

}  // namespace

CheckedCall::CheckedCall(const TestRank& self, const Case& spec) : self_(self), spec_(spec) {
  const Data data{spec.type, spec.op, spec.count * (splits_input(spec.kind) ? self.size : 1),
                  spec.seed, spec.scalar != Scalar::none};
  const bool is_root = self.rank == spec.root;
  if (is_root || (spec.kind != Kind::broadcast && spec.kind != Kind::scatter))
    input_ = data.input(self.rank);
  if (is_root || (spec.kind != Kind::gather && spec.kind != Kind::reduce))
    expected_ = expected_output(spec, data, self);
  make_buffers(spec.kind == Kind::all_reduce_with_bias ? data.biases().input(self.rank) : Bytes{});
  factor_bits_ = data.factor(self.rank);
  if (spec.scalar == Scalar::device) {
    const auto* first = reinterpret_cast<const std::byte*>(&factor_bits_);
    factor_ = std::make_unique<Buffer>(self, Bytes(first, first + size_of(spec.type)));
  }
}

/// Buffers that a rank ignores are null. Out of place, every other bias lies in the output.
void CheckedCall::make_buffers(const Bytes& bias) {
  const bool in_place =
      spec_.in_place && !input_.empty() && !expected_.empty() && spec_.kind != Kind::shift;
  const bool bias_in_output = !bias.empty() && !in_place && spec_.seed % 2 == 0;
  if (!expected_.empty()) {
    initial_ = bias_in_output ? bias : Bytes(expected_.size(), std::byte{0xee});
    std::size_t input_offset = 0;
    std::size_t output_offset = 0;
    if (in_place && input_.size() > expected_.size()) {
      initial_ = input_;
      output_offset = self_.rank * expected_.size();
      std::ranges::copy(expected_, input_.data() + output_offset);
      expected_ = input_;
    } else if (in_place) {
      input_offset = input_.size() < expected_.size() ? self_.rank * input_.size() : 0;
      std::ranges::copy(input_, initial_.data() + input_offset);
    }
    receive_ = std::make_unique<Buffer>(self_, initial_,
                                        spec_.misaligned ? (spec_.seed + self_.rank) % 16 : 0);
    recvbuff_ = receive_->data() + output_offset;
    if (in_place) sendbuff_ = receive_->data() + input_offset;
  }
  if (!input_.empty() && !in_place) {
    send_ = std::make_unique<Buffer>(
        self_, input_,
        spec_.misaligned ? (3 * spec_.seed + 5 * std::size_t(self_.rank) + 1) % 16 : 0);
    sendbuff_ = send_->data();
  }
  if (spec_.registered && !input_.empty()) {
    ncclWindow_t window = nullptr;
    EXPECT_NCCL(ncclCommWindowRegister(self_.comm, const_cast<void*>(sendbuff_), input_.size(),
                                       &window, 0));
  }
  if (!bias.empty() && !bias_in_output) bias_ = std::make_unique<Buffer>(self_, bias);
  biasbuff_ = bias_ ? bias_->data() : recvbuff_;
}

ncclResult_t CheckedCall::start(hipStream_t stream) const {
  if (spec_.scalar == Scalar::none) return call(spec_.op, stream);
  ncclRedOp_t op{};
  std::uint64_t immediate = factor_bits_;
  EXPECT_NCCL(ncclRedOpCreatePreMulSum(
      &op, factor_ ? static_cast<void*>(factor_->data()) : &immediate, spec_.type,
      factor_ ? ncclScalarDevice : ncclScalarHostImmediate, self_.comm));
  immediate = 0;
  const ncclResult_t result = call(op, stream);
  EXPECT_NCCL(ncclRedOpDestroy(op, self_.comm));
  return result;
}

ncclResult_t CheckedCall::call(ncclRedOp_t op, hipStream_t stream) const {
  const std::size_t count = spec_.count;
  const ncclDataType_t type = spec_.type;
  ncclComm_t comm = self_.comm;
  switch (spec_.kind) {
    case Kind::all_reduce:
      return ncclAllReduce(sendbuff_, recvbuff_, count, type, op, comm, stream);
    case Kind::all_reduce_with_bias:
      return ncclAllReduceWithBias(sendbuff_, recvbuff_, count, type, op, comm, stream, biasbuff_);
    case Kind::reduce:
      return ncclReduce(sendbuff_, recvbuff_, count, type, op, spec_.root, comm, stream);
    case Kind::reduce_scatter:
      return ncclReduceScatter(sendbuff_, recvbuff_, count, type, op, comm, stream);
    case Kind::broadcast:
      if (spec_.in_place) return ncclBcast(recvbuff_, count, type, spec_.root, comm, stream);
      return ncclBroadcast(sendbuff_, recvbuff_, count, type, spec_.root, comm, stream);
    case Kind::gather:
      return ncclGather(sendbuff_, recvbuff_, count, type, spec_.root, comm, stream);
    case Kind::scatter:
      return ncclScatter(sendbuff_, recvbuff_, count, type, spec_.root, comm, stream);
    case Kind::all_gather:
      return ncclAllGather(sendbuff_, recvbuff_, count, type, comm, stream);
    case Kind::all_to_all:
      return (spec_.seed % 2 == 0 ? ncclAlltoAll : ncclAllToAll)(sendbuff_, recvbuff_, count, type,
                                                                 comm, stream);
    case Kind::shift:
      break;
  }
  ncclGroupStart();
  ncclRecv(recvbuff_, count, type, (self_.rank + self_.size - spec_.root) % self_.size, comm,
           stream);
  ncclSend(sendbuff_, count, type, (self_.rank + spec_.root) % self_.size, comm, stream);
  return ncclGroupEnd();
}

void CheckedCall::reset() const {
  if (!receive_) return;
  EXPECT_HIP(hipMemcpyAsync(receive_->data(), initial_.data(), initial_.size(),
                            hip::Copy::host_to_device, self_.stream));
}

void CheckedCall::verify() const {
  SCOPED_TRACE(testing::Message() << "rank " << self_.rank << ", kind "
                                  << static_cast<int>(spec_.kind) << ", count " << spec_.count
                                  << ", type " << spec_.type << ", op " << spec_.op << ", root "
                                  << spec_.root << ", in place " << spec_.in_place
                                  << ", misaligned " << spec_.misaligned << ", seed " << spec_.seed
                                  << ", scalar " << static_cast<int>(spec_.scalar));
  if (receive_) {
    EXPECT_TRUE(same_bytes(receive_->read(), expected_));
  }
  if (send_) {
    EXPECT_TRUE(same_bytes(send_->read(), input_));
  }
}

testing::AssertionResult CheckedCall::has_nothing_wrong() const {
  const Bytes output = receive_->read();
  for (std::size_t i = 0; i < output.size(); ++i) {
    if (output[i] != expected_[i] && output[i] != initial_[i] && output[i] != std::byte{0xff})
      return testing::AssertionFailure()
             << "byte " << i << " of rank " << self_.rank << " is wrong";
  }
  return testing::AssertionSuccess();
}

/// The callback owns the future, since it may wake only after the gate has gone.
Gate::Gate(hipStream_t stream) {
  const auto wait = [](void* opened) {
    std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
  };
  EXPECT_HIP(hipLaunchHostFunc(stream, wait, new std::future(promise_.get_future())));
}

void select(const TestRank& rank) {
  if (rank.on_card) {
    EXPECT_HIP(hipSetDevice(rank.rank));
  }
}

void check_from_one_thread(const std::vector<std::vector<TestRank>>& communicators,
                           const std::vector<Case>& cases) {
  std::deque<CheckedCall> calls;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    for (const TestRank& rank : communicators[i % communicators.size()]) {
      select(rank);
      calls.emplace_back(rank, cases[i]);
    }
  }
  EXPECT_NCCL(ncclGroupStart());
  for (const CheckedCall& call : calls) {
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(call.start());
    EXPECT_NCCL(ncclGroupEnd());
  }
  EXPECT_NCCL(ncclGroupEnd());
  for (const auto& ranks : communicators) {
    for (const TestRank& rank : ranks) {
      select(rank);
      EXPECT_NCCL(rank.finish());
    }
  }
  for (const CheckedCall& call : calls) call.verify();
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
    spec = {.kind = static_cast<Kind>(random() % kKindCount),
            .count = some_count(),
            .type = static_cast<ncclDataType_t>(random() % ncclNumTypes),
            .op = static_cast<ncclRedOp_t>(random() % ncclNumOps),
            .root = static_cast<int>(random() % ranks),
            .in_place = random() % 2 == 0,
            .misaligned = random() % 2 == 0,
            .seed = random() % 1'000'000};
    if (spec.op == ncclSum) spec.scalar = static_cast<Scalar>(random() % 3);
    if (splits_input(spec.kind)) spec.count /= ranks;
  }
  return list;
}

}  // namespace riser::test
