#include "base/error.hpp"

#include <cerrno>
#include <new>
#include <system_error>

namespace riser {
namespace {

/// Made beforehand, and copied without allocating.
const Error& kOutOfMemory = *new Error(ErrorCode::system, "out of host memory");

}  // namespace

std::string cause_of(int error) { return std::generic_category().message(error); }

void fail_with_errno(std::string_view action) {
  const int cause = errno;
  fail(ErrorCode::system, "cannot {}: {}", action, cause_of(cause));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::system_error& error) {
    return {ErrorCode::system, error.what()};
  } catch (const std::exception& error) {
    return {ErrorCode::internal, error.what()};
  }
}

}  // namespace riser
