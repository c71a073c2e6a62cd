#pragma once

namespace riser {

/// Call it before anything that opens or receives a descriptor, in Riser or in another library.
/// A new descriptor takes the lowest free number, and a program that has closed 0, 1 or 2 may still
/// read or print there. So each closed one gets a placeholder, on which reads and writes fail as
/// before, and which exec closes.
void reserve_standard_descriptors() noexcept;

}  // namespace riser
