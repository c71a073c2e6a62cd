// The backend's threads without PyTorch, so that the sanitizers can watch them.
#include "api/torch/progress_thread.hpp"

#include <gmock/gmock.h>

#include <future>
#include <random>

#include "api/torch/callbacks.hpp"
#include "api/torch/composer.hpp"

namespace riser::pytorch {
namespace {

using Values = std::vector<std::int32_t>;

constexpr int kRanks = 3;
constexpr int kRounds = 60;

Tensor tensor_of(Values& values) {
  return {reinterpret_cast<std::byte*>(values.data()),
          {"Int", ElementType::Kind::integer, DataType::int32, 1},
          values.size()};
}

/// An operation whose error, or else nothing, comes by way of a callback.
class Pending {
 public:
  Pending(ProgressThread& progress_thread, Composer& composer, bool helps)
      : progress_thread_(progress_thread), helps_(helps) {
    Operation operation = composer.take();
    operation.on_end = [state = state_](const Outcome& outcome) {
      state->ended = true;
      call_back([state, text = std::string(outcome.error ? outcome.error->what() : "")] {
        state->error.set_value(text);
      });
    };
    progress_thread.submit(std::move(operation), helps);
  }

  std::string wait() {
    if (helps_) progress_thread_.drive(state_->ended);
    return error_.get();
  }

 private:
  struct State {
    std::atomic<bool> ended = false;
    std::promise<std::string> error;
  };

  ProgressThread& progress_thread_;
  bool helps_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
  std::future<std::string> error_ = state_->error.get_future();
};

void run_ranks(const std::function<void(ProgressThread&, int)>& body) {
  const std::string id = ProgressThread::new_id();
  std::vector<std::jthread> threads;
  threads.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank)
    threads.emplace_back(
        [&, rank] { body(*ProgressThread::join({id, rank, kRanks, 120, ""}, [] {}), rank); });
}

std::size_t count_in(int round) { return round % 10 == 0 ? 100'000 : round; }

void pass_messages_round(ProgressThread& progress_thread, int rank) {
  std::mt19937 dice(rank);
  const int previous = (rank + kRanks - 1) % kRanks;
  for (int round = 0; round < kRounds; ++round) {
    Values sent(count_in(round), rank + round);
    Values received(sent.size());
    Composer sending(rank, kRanks);
    Composer receiving(rank, kRanks);
    sending.send(tensor_of(sent), (rank + 1) % kRanks, round);
    receiving.receive(tensor_of(received), dice() % 2 ? std::optional(previous) : std::nullopt,
                      round);
    Pending send(progress_thread, sending, false);
    EXPECT_EQ(Pending(progress_thread, receiving, dice() % 2).wait(), "");
    EXPECT_EQ(send.wait(), "");
    EXPECT_EQ(received, Values(sent.size(), previous + round));
  }
}

TEST(TorchProgressThread, ThreadsTakeTurnsToDrive) {
  run_ranks([](ProgressThread& progress_thread, int rank) {
    const std::jthread messages([&] { pass_messages_round(progress_thread, rank); });
    std::mt19937 dice(kRanks + rank);
    for (int round = 0; round < kRounds; ++round) {
      Values values(count_in(round), rank + round);
      Composer composer(rank, kRanks);
      composer.all_reduce(tensor_of(values), {});
      EXPECT_EQ(Pending(progress_thread, composer, dice() % 2).wait(), "");
      EXPECT_EQ(values, Values(values.size(), 0 + 1 + 2 + kRanks * round));
    }
  });
}

TEST(TorchProgressThread, ClosingEndsAReceiveThatAnotherThreadDrives) {
  run_ranks([](ProgressThread& progress_thread, int rank) {
    Values values(1);
    Composer composer(rank, kRanks);
    composer.receive(tensor_of(values), rank, 0);
    Pending receive(progress_thread, composer, true);
    const std::jthread closer([&] { progress_thread.close(); });
    EXPECT_THAT(receive.wait(), testing::HasSubstr("destroyed before a message came"));
  });
}

}  // namespace
}  // namespace riser::pytorch
