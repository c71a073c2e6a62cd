#include "exec/host/poll_delay.hpp"

#include <gtest/gtest.h>

namespace riser {
namespace {

using namespace std::chrono_literals;

struct SetClock {
  using time_point = std::chrono::steady_clock::time_point;

  static inline time_point time;
  static time_point now() { return time; }
};

/// How many exchanges of a period pause, if each takes so long.
std::uint32_t pauses_in_a_period(PollDelay<SetClock>& delay, std::chrono::nanoseconds time) {
  std::uint32_t pauses = 0;
  for (std::uint32_t exchange = 0; exchange < PollDelay<>::kPeriod; ++exchange) {
    pauses += delay.begin_exchange() ? 1 : 0;
    SetClock::time += time;
    delay.end_exchange();
    SetClock::time += 1ms;  // The program's own work, and a call that is no exchange.
    delay.end_exchange();
  }
  return pauses;
}

TEST(PollDelay, FollowsTheTimeOfExchanges) {
  PollDelay<SetClock> delay;
  EXPECT_EQ(pauses_in_a_period(delay, 50ns), 0U);
  EXPECT_EQ(pauses_in_a_period(delay, 250ns), 0U);
  EXPECT_EQ(pauses_in_a_period(delay, 50ns), PollDelay<>::kPeriod - 1);
  EXPECT_EQ(pauses_in_a_period(delay, 50ns), 0U);
}

}  // namespace
}  // namespace riser
