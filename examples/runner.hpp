// Lets one program run on cards or on host ranks, with a thread for each rank.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <memory>
#include <riser/region.hpp>
#include <string>
#include <thread>
#include <vector>

namespace example {

inline void check(hipError_t status) {
  if (status != hipSuccess) throw std::runtime_error(hipGetErrorString(status));
}

class Runner {
 public:
  /// On a card, this loads the kernels from the file `image` beside the program.
  Runner(riser::Communicator communicator, bool on_card, const std::string& image)
      : comm(std::move(communicator)), on_card_(on_card) {
    if (!on_card) return;
    check(hipSetDevice(comm.rank()));
    std::ifstream file(std::filesystem::read_symlink("/proc/self/exe").replace_filename(image),
                       std::ios::binary);
    image_.assign(std::istreambuf_iterator<char>(file), {});
    check(hipModuleLoadData(&module_, image_.c_str()));
  }

  /// Runs a kernel to its end. On a host rank that is a plain call of its CPU build.
  template <class Argument>
  void run(void (*cpu_build)(Argument), const char* name, unsigned groups, unsigned threads,
           Argument argument) const {
    if (!on_card_) return cpu_build(argument);
    hipFunction_t function = nullptr;
    void* arguments[] = {&argument};
    check(hipModuleGetFunction(&function, module_, name));
    check(hipModuleLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, nullptr, arguments,
                                nullptr));
    check(hipStreamSynchronize(nullptr));
  }

  /// A copy of `values` that kernels can use.
  template <class T>
  [[nodiscard]] std::shared_ptr<T> upload(const std::vector<T>& values) const {
    if (!on_card_) {
      const auto copy = std::make_shared<std::vector<T>>(values);
      return {copy, copy->data()};
    }
    void* address = nullptr;
    check(hipMalloc(&address, values.size() * sizeof(T)));
    check(hipMemcpy(address, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice));
    return {static_cast<T*>(address), hipFree};
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(const T* address, std::size_t count) const {
    if (!on_card_) return {address, address + count};
    std::vector<T> values(count);
    check(hipMemcpy(values.data(), address, count * sizeof(T), hipMemcpyDeviceToHost));
    return values;
  }

  riser::Communicator comm;

 private:
  bool on_card_;
  std::string image_;
  hipModule_t module_ = nullptr;
};

/// A rank on each card, or with no card, four on the host. An error ends the program.
inline void on_all_ranks(const std::string& image, const std::function<void(Runner&)>& body) {
  int cards = 0;
  if (hipGetDeviceCount(&cards) != hipSuccess) cards = 0;
  const int ranks = cards > 0 ? cards : 4;
  std::cout << ranks << (cards > 0 ? " cards\n" : " host ranks\n");
  const riser::UniqueId id = riser::UniqueId::create();
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      try {
        Runner runner(
            {id, rank, ranks, cards > 0 ? riser::Device::card(rank) : riser::Device::host()},
            cards > 0, image);
        body(runner);
      } catch (const std::exception& error) {
        std::cerr << "rank " << rank << ": " << error.what() << '\n';
        std::_Exit(EXIT_FAILURE);
      }
    });
  }
}

}  // namespace example
