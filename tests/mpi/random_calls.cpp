#include <algorithm>
#include <array>
#include <cstdint>
#include <list>
#include <numeric>
#include <random>

#include "any_call.hpp"

namespace riser::test {
namespace {

/// Room on both sides of a buffer, for negative offsets and stray writes.
constexpr int kMargin = 64;
/// Elements in each derived type.
constexpr int kUnit = 6;

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  int below(std::size_t limit) { return static_cast<int>(engine_() % limit); }
  template <class List>
  auto pick(const List& list) {
    return list[below(list.size())];
  }

 private:
  std::mt19937 engine_;
};

/// Small whole numbers, so that every order of reduction gives the same bits.
template <class T>
void fill_numbers(Bytes& bytes, Dice& dice) {
  for (std::size_t at = 0; at + sizeof(T) <= bytes.size(); at += sizeof(T)) {
    const int range = std::is_same_v<T, bool> ? 2 : 4;
    const auto value = static_cast<T>(dice.below(range) - (std::is_signed_v<T> ? 2 : 0));
    std::memcpy(&bytes[at], &value, sizeof value);
  }
}

struct Element {
  MPI_Datatype type;
  void (*fill)(Bytes&, Dice&);
  std::vector<MPI_Op> ops;
};

/// It is associative, but does not commute: the left operand's top byte wins.
void mix_ints(void* input, void* inout, int* count, MPI_Datatype*) {
  const auto* left = static_cast<unsigned*>(input);
  auto* right = static_cast<unsigned*>(inout);
  for (int i = 0; i < *count; ++i)
    right[i] = (left[i] & 0xff000000) | ((left[i] + right[i]) & 0xffffff);
}

template <class Value>
void fill_pairs(Bytes& bytes, Dice& dice) {
  struct Pair {
    Value value;
    int index;
  };
  fill_numbers<unsigned char>(bytes, dice);
  for (std::size_t at = 0; at + sizeof(Pair) <= bytes.size(); at += sizeof(Pair)) {
    const auto value = static_cast<Value>(dice.below(4));
    std::memcpy(&bytes[at], &value, sizeof value);
  }
}

std::vector<Element> list_elements(MPI_Op user_op) {
  const std::vector<MPI_Op> real{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  const std::vector<MPI_Op> whole{MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_BAND,
                                  MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR};
  const std::vector<MPI_Op> located{MPI_MINLOC, MPI_MAXLOC};
  return {{MPI_DOUBLE, fill_numbers<double>, real},
          {MPI_FLOAT, fill_numbers<float>, real},
          {MPI_INT, fill_numbers<int>, {MPI_SUM, MPI_MIN, MPI_MAX, user_op, user_op}},
          {MPI_LONG, fill_numbers<long>, whole},
          {MPI_UNSIGNED, fill_numbers<unsigned>, whole},
          {MPI_UINT64_T, fill_numbers<std::uint64_t>, whole},
          {MPI_INT8_T, fill_numbers<std::int8_t>, whole},
          {MPI_UNSIGNED_CHAR, fill_numbers<unsigned char>, whole},
          {MPI_SHORT, fill_numbers<short>, whole},
          {MPI_BYTE, fill_numbers<unsigned char>, {MPI_BAND, MPI_BOR, MPI_BXOR}},
          {MPI_C_BOOL, fill_numbers<bool>, {MPI_LAND, MPI_LOR, MPI_LXOR}},
          {MPI_C_DOUBLE_COMPLEX, fill_numbers<double>, {MPI_SUM}},
          {MPI_2INT, fill_numbers<int>, located},
          {MPI_DOUBLE_INT, fill_pairs<double>, located},
          {MPI_SHORT_INT, fill_pairs<short>, located}};
}

/// One way to spell a unit of kUnit elements.
class Spelling {
 public:
  static constexpr int kDenseForms = 2;
  static constexpr int kForms = 5;

  Spelling(MPI_Datatype element, int form)
      : type(element), count(form == 0 ? kUnit : 1), derived_(form != 0) {
    constexpr std::array kLengths{3, 3};
    constexpr std::array kSwapped{3, 0};
    constexpr std::array kBehind{-2, 4};
    if (form == 1) PMPI_Type_contiguous(kUnit, element, &type);
    if (form == 2) PMPI_Type_vector(3, 2, 4, element, &type);
    if (form == 3) PMPI_Type_indexed(2, kLengths.data(), kSwapped.data(), element, &type);
    if (form == 4) PMPI_Type_indexed(2, kLengths.data(), kBehind.data(), element, &type);
    if (derived_) PMPI_Type_commit(&type);
    MPI_Aint lower_bound = 0;
    PMPI_Type_get_extent(type, &lower_bound, &extent);
  }
  Spelling(const Spelling&) = delete;
  Spelling& operator=(const Spelling&) = delete;
  ~Spelling() {
    if (derived_) MPI_Type_free(&type);
  }

  MPI_Datatype type;
  int count;
  MPI_Aint extent = 0;

 private:
  bool derived_;
};

/// All that the ranks agree on.
struct Choice {
  Function function;
  Form form;
  MPI_Comm comm;
  MPI_Op op;
  int root;  ///< As this rank passes it.
  bool is_root;
  bool is_inter;
  bool in_place;
  int units;
  unsigned salt;

  [[nodiscard]] bool is(auto... functions) const { return ((function == functions) || ...); }
  [[nodiscard]] bool reduces() const { return function <= Function::exscan; }
  [[nodiscard]] bool is_among_neighbours() const { return function > Function::barrier; }

  [[nodiscard]] bool is_uneven() const {
    using enum Function;
    return is(reduce_scatter, gatherv, scatterv, allgatherv, alltoallv, alltoallw);
  }

  /// Of the block between two ranks. Uneven ones may be empty.
  [[nodiscard]] int units_between(int sender, int receiver) const {
    using enum Function;
    if (is_inter || !is_uneven()) return units;
    if (is(gatherv, allgatherv)) receiver = 0;
    if (is(scatterv, reduce_scatter)) sender = 0;
    // In place, both directions must be equal.
    const int pair = in_place ? sender + receiver : 7 * sender + receiver;
    return units * Dice(salt + pair).below(4) / 3;
  }
};

/// Its blocks lie backwards, a unit apart. The address is left to the caller.
Side side_for(const Choice& choice, const Spelling& spelling, bool sends) {
  const int rank = rank_in(choice.comm);
  int blocks = choice.is_among_neighbours() ? 2 : size_of(choice.comm);
  if (choice.is_inter && !choice.reduces()) PMPI_Comm_remote_size(choice.comm, &blocks);
  Side side{nullptr, choice.units_between(rank, rank) * spelling.count, spelling.type};
  for (int peer = 0; peer < blocks; ++peer) {
    const bool is_receiver = sends || choice.reduces();
    const int units =
        is_receiver ? choice.units_between(rank, peer) : choice.units_between(peer, rank);
    side.counts.push_back(units * spelling.count);
    side.offsets.push_back((blocks - 1 - peer) * (choice.units + 1) * spelling.count);
    side.byte_offsets.push_back(side.offsets.back() * static_cast<int>(spelling.extent));
    side.wide_offsets.push_back(side.byte_offsets.back());
    side.types.push_back(spelling.type);
  }
  return side;
}

/// Arguments that MPI ignores are given as nonsense.
void adapt(const Choice& choice, Side& send, Side& receive) {
  using enum Function;
  const auto hide = [&](Side& side, void* address) {
    side.address = address;
    if (!choice.reduces()) side = {address, -1, MPI_DATATYPE_NULL};
  };
  const bool gathers = choice.is(reduce, gather, gatherv);
  const bool scatters = choice.is(scatter, scatterv);
  if (choice.is_inter) return;
  if ((gathers || scatters) && !choice.is_root) {
    hide(gathers ? receive : send, nullptr);
  } else if (choice.in_place) {
    hide(scatters ? receive : send, MPI_IN_PLACE);
  }
}

/// A call through the shim, and what the same call through PMPI gave.
struct Trial {
  std::string name;
  Bytes input;
  Bytes expected;
  std::size_t compared_bytes;
  Memory send;
  Memory receive;
  MPI_Request request = MPI_REQUEST_NULL;

  void check() {
    REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    require(send.read() == input &&
                std::memcmp(receive.read().data(), expected.data(), compared_bytes) == 0,
            name + " differs from PMPI", __FILE__, __LINE__);
  }
};

class RandomCalls {
 public:
  explicit RandomCalls(unsigned seed) : seed_(seed), shared_(seed), own_(~seed + rank_in()) {
    PMPI_Op_create(mix_ints, 0, &user_op_);
    elements_ = list_elements(user_op_);
    // Rank 0 alone, and the others backwards.
    PMPI_Comm_split(MPI_COMM_WORLD, rank_in() == 0 ? 0 : 1, -rank_in(), &part_);
    PMPI_Intercomm_create(part_, 0, MPI_COMM_WORLD, rank_in() == 0 ? size_of() - 1 : 0, 0, &inter_);
    const int ranks = size_of();
    const int is_periodic = 0;
    PMPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, &is_periodic, 0, &line_);
  }
  RandomCalls(const RandomCalls&) = delete;
  RandomCalls& operator=(const RandomCalls&) = delete;
  ~RandomCalls() {
    for (MPI_Comm* comm : {&all_, &inter_, &part_, &line_}) MPI_Comm_free(comm);
    MPI_Op_free(&user_op_);
    for (Trial& trial : open_) trial.check();
  }

  /// Each function comes in each form in turn. A few calls stay open while later ones are made, and
  /// their types and lists are gone by then.
  void run(int number) {
    const Element element = shared_.pick(elements_);
    const Choice choice = choose(number, element);
    const bool all_on_cards = Cards::in_use && shared_.below(2) == 0;
    // The libraries have faults of their own with derived types: of padded pairs, and between
    // groups.
    const bool is_fragile =
        element.type == MPI_DOUBLE_INT || element.type == MPI_SHORT_INT ||
        (choice.is_inter && (choice.form != Form::blocking || choice.is_uneven()));
    const int forms = choice.reduces() || is_fragile ? 1
                      : all_on_cards                 ? Spelling::kDenseForms
                                                     : Spelling::kForms;
    // Their Allgatherv also needs the same counts on all ranks.
    const int shared_form = shared_.below(Spelling::kForms) % forms;
    const auto form = [&] {
      return choice.is(Function::allgatherv) ? shared_form : own_.below(forms);
    };
    const Spelling sent(element.type, form());
    const Spelling received(element.type, form());
    const auto contents = [&](const Spelling& spelling) {
      Bytes bytes(size_of() * (choice.units + 1) * spelling.count * spelling.extent + 2 * kMargin);
      element.fill(bytes, own_);
      return bytes;
    };
    const auto call = [&](Form how, unsigned char* from, unsigned char* to) {
      AnyCall any{choice.function,
                  side_for(choice, sent, true),
                  side_for(choice, received, false),
                  choice.op,
                  choice.root,
                  choice.comm};
      any.send.address = from + kMargin;
      any.receive.address = to + kMargin;
      adapt(choice, any.send, any.receive);
      return std::pair(any.make(how), std::move(any));
    };

    Bytes input = contents(sent);
    const Bytes before = contents(received);
    Bytes expected = before;
    call(Form::reference, input.data(), expected.data());
    const auto is_on_card = [&] { return all_on_cards || (Cards::in_use && own_.below(2) == 0); };
    const std::string name = "seed " + std::to_string(seed_) + ", call " + std::to_string(number) +
                             ", function " + std::to_string(static_cast<int>(choice.function));
    Trial& trial =
        open_.emplace_back(Trial{name, input, expected, defined_bytes(choice, received, before),
                                 Memory(input, is_on_card()), Memory(before, is_on_card())});
    auto [request, arguments] = call(choice.form, trial.send.data(), trial.receive.data());
    trial.request = request;
    if (choice.form == Form::persistent) REQUIRE(MPI_Start(&trial.request) == MPI_SUCCESS);
    // The MPI library may need the lists to the end.
    const bool is_passed_on = choice.comm != all_ || choice.units == 0;
    if (choice.form == Form::blocking || is_passed_on) {
      trial.check();
      open_.pop_back();
    }
    for (const std::size_t most = own_.below(4); open_.size() > most; open_.pop_front())
      open_.front().check();
  }

 private:
  Choice choose(int number, const Element& element) {
    using enum Function;
    Choice choice{};
    choice.function = static_cast<Function>(number % kFunctions);
    choice.form = static_cast<Form>(1 + number / kFunctions % 3);
    choice.comm = shared_.pick(std::array{all_, all_, all_, all_, part_, inter_});
    if (choice.is(scan, exscan) && choice.comm == inter_) choice.comm = all_;
    if (choice.is_among_neighbours()) choice.comm = line_;
    choice.op = shared_.pick(element.ops);
    choice.is_inter = choice.comm == inter_;
    choice.in_place = shared_.below(3) == 0 && !choice.is_among_neighbours();
    choice.salt = shared_.below(1000);
    int root = shared_.below(size_of());
    // Between groups, MPICH 5.0's own Ibcast is right only from a group's first rank.
    if (choice.is_inter && choice.is(bcast) && choice.form != Form::blocking && root != 0)
      root = size_of() - 1;
    if (!choice.is_inter) {
      choice.root = root % size_of(choice.comm);
      choice.is_root = choice.root == rank_in(choice.comm);
    } else if ((root == 0) == (rank_in() == 0)) {
      choice.root = root == rank_in() ? MPI_ROOT : MPI_PROC_NULL;
    } else {
      choice.root = root == 0 ? 0 : size_of() - 1 - root;
    }

    // Kernels are slow on virtual cards, and so is a copy for each gap.
    const int most_units = Cards::in_use ? shared_.pick(std::array{2, 20, 100})
                                         : shared_.pick(std::array{2, 20, 300, 12'000});
    // MPICH 5.0 itself can hang in a larger gather between groups of unequal size.
    choice.units = choice.is_inter ? 1 + shared_.below(2) : shared_.below(most_units + 1);
    // Nor can it send a padded pair that lies across two of its buffers.
    if (element.type == MPI_SHORT_INT || (element.type == MPI_DOUBLE_INT && !choice.reduces()))
      choice.units %= 50;
    if (choice.is_inter && choice.is(reduce_scatter_block, reduce_scatter) && rank_in() == 0)
      choice.units *= size_of() - 1;
    return choice;
  }

  /// MPI leaves open what follows the result of a reduce-scatter in place, and rank 0's of an
  /// exclusive scan.
  static std::size_t defined_bytes(const Choice& choice, const Spelling& spelling,
                                   const Bytes& all) {
    const int rank = rank_in(choice.comm);
    if (choice.is(Function::exscan) && rank == 0) return kMargin;
    if (!choice.is(Function::reduce_scatter_block, Function::reduce_scatter) || !choice.in_place)
      return all.size();
    return kMargin + choice.units_between(rank, rank) * spelling.count * spelling.extent;
  }

  unsigned seed_;
  Dice shared_;
  Dice own_;
  MPI_Op user_op_ = MPI_OP_NULL;
  std::vector<Element> elements_;
  MPI_Comm all_ = duplicate();
  MPI_Comm part_ = MPI_COMM_NULL;
  MPI_Comm inter_ = MPI_COMM_NULL;
  MPI_Comm line_ = MPI_COMM_NULL;
  std::list<Trial> open_;
};

}  // namespace

void run_random_calls(unsigned seed, int calls) {
  RandomCalls random(seed);
  for (int number = 0; number < calls; ++number) random.run(number);
}

}  // namespace riser::test
