// Between Python's objects and the library's: options, arrays, errors, long calls and runtimes.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <boost/preprocessor.hpp>

#include "shardwright/interrupt.h"
#include "shardwright/run.h"

/// Python gets a message's text, and whether it is a warning.
template <>
struct nanobind::detail::type_caster<shardwright::Remark> {
  static constexpr auto Name = const_name("tuple[str, bool]");  // NOLINT(readability-identifier-naming): nanobind's.
  static handle from_cpp(const shardwright::Remark& message, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return nanobind::make_tuple(static_cast<const std::string&>(message), message.is_warning).release();
  }
};

namespace shardwright::python {

namespace nb = nanobind;

using Path = std::filesystem::path;
using NumpyInput = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using NumpyInputs = std::map<std::string, NumpyInput>;

/// Sets `target` to the option of that name, unless that is absent or None.
template <typename T>
void read(const nb::dict& options, const char* name, T& target) {
  if (!options.contains(name) || options[name].is_none() || nb::try_cast(options[name], target)) return;
  throw nb::type_error((std::string(name) + " cannot be " + nb::repr(options[name]).c_str()).c_str());
}

/// Reads the options that are named like these members.
#define SHARDWRIGHT_READ(options, target, ...) \
  BOOST_PP_SEQ_FOR_EACH(SHARDWRIGHT_READ_ONE, (options, target), BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__))
#define SHARDWRIGHT_READ_ONE(_, both, member) \
  read(BOOST_PP_TUPLE_ELEM(0, both), BOOST_PP_STRINGIZE(member), BOOST_PP_TUPLE_ELEM(1, both).member);

/// With `cache` and `keys`, as `train --json` has them.
nb::dict counts_record(const TableCounts& counts);
nb::dict columns_record(const std::map<std::string, ColumnInfo>& columns);
CompileOptions compile_options(const nb::dict& options);
WeightOptions weight_options(const nb::dict& options);

ArrayView view_of(const NumpyInput& array);
ArrayViews views_of(const NumpyInputs& arrays);
nb::object to_numpy(HostArray array);
nb::dict to_numpy(HostArrays arrays);

/// Throws what a signal's handler raises, such as KeyboardInterrupt.
void check_signals();

/// Runs `work` without the GIL, and ends it on Ctrl-C.
template <typename Work>
auto long_call(Work&& work, std::function<void()> check = check_signals) {
  const InterruptScope interruptible(std::move(check));
  const nb::gil_scoped_release released;
  return work();
}

/// From an object with the methods of `Runtime`, whose handles are Python objects. None gives null.
std::shared_ptr<Runtime> runtime_of(nb::handle object);
std::vector<Runtime::Handles> handles_of(nb::handle lists);
nb::list objects_of(const std::vector<Runtime::Handles>& lists);

void bind_compiling(nb::module_& module);
void bind_session(nb::module_& module);
void bind_serving(nb::module_& module);
void bind_engine(nb::module_& module);

}  // namespace shardwright::python
