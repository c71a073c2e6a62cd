#pragma once

#include <gmock/gmock.h>

#include <string>

#include "riser/error.hpp"

namespace riser::test {

/// Matches a function that throws an Error with this code, whose message contains `text`.
inline auto FailsWith(ErrorCode code, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::code, code),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace riser::test
