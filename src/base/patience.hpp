#pragma once

#include <functional>

namespace riser {

/// Runs clean-up that normally ends at once but may block on something unrelated, as freeing does
/// behind another communicator's kernel. After a moment it goes on in the background, and the
/// process's exit gives it one more moment.
void clean_up_without_blocking(std::function<void()> clean_up);

}  // namespace riser
