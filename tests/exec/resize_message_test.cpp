#include "exec/resize_message.hpp"

#include <gmock/gmock.h>

#include <tuple>

#include "comm/group.hpp"

namespace riser {
namespace {

auto fields_of(const Job& job) {
  const Schedule& schedule = job.schedule;
  return std::tuple(schedule.block_bytes, schedule.rounds, schedule.chunk_bytes, schedule.channels,
                    schedule.parts, job.signature.first, job.signature.second, job.first_step,
                    job.step_count, job.max_lag, job.protocol, job.reach, job.codec);
}

TEST(ResizeMessage, GivesThePlannersJob) {
  const auto ranks = create_all_comms(std::array<std::optional<int>, 2>{}, Settings{});
  Comm& comm = *ranks.front();
  const std::uint64_t most = comm.message_chunk_bytes();
  std::vector<std::byte> buffer(most);
  for (const Collective direction : {Collective::send, Collective::recv}) {
    Call call{direction, buffer.data(), buffer.data(), 1, DataType::uint8, ReduceOp::sum, 1};
    Job job = comm.prepare(call);
    for (const std::uint64_t bytes : {most, most - 1, most / 2, 257UL, 256UL, 33UL, 1UL}) {
      for (const Content content : {Content::any, Content::last_code, Content::plain}) {
        call.count = bytes;
        call.intent.content = content;
        resize_message(job, call);
        EXPECT_EQ(fields_of(job), fields_of(comm.prepare(call))) << bytes;
      }
    }
  }
}

}  // namespace
}  // namespace riser
