#include "python/module/bridge.h"

#include "cli/run.h"

namespace shardwright::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::module_ errors() { return nb::module_::import_("shardwright.errors"); }

/// Names in messages may be any bytes.
nb::object lenient_text(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::dlpack::dtype dlpack_type(const std::string& dtype) {
  if (dtype == "BOOL") return nb::dtype<bool>();
  const Code code = dtype[0] == 'F' ? Code::Float : (dtype[0] == 'I' ? Code::Int : Code::UInt);
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(std::stoi(dtype.substr(1))), 1};
}

Runtime::Handle hold(nb::object object) {
  return {object.release().ptr(), [](void* held) {
            const nb::gil_scoped_acquire acquired;
            Py_DECREF(static_cast<PyObject*>(held));
          }};
}

nb::object held(const Runtime::Handle& handle) {
  return handle ? nb::borrow(static_cast<PyObject*>(handle.get())) : nb::none();
}

/// Runs Python code for the library, to which the package's own exceptions are `Error`s again. Those that are of none
/// of the `kinds` count as the last.
template <typename Work>
auto in_python(Work work, std::initializer_list<ErrorKind> kinds = {ErrorKind::MissingBackend, ErrorKind::Backend}) {
  const nb::gil_scoped_acquire acquired;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(errors().attr("Error"))) throw;
    const auto text = [&](const char* name) { return nb::cast<std::string>(error.value().attr(name)); };
    const auto is_own = [&](ErrorKind kind) { return to_string(kind) == text("kind"); };
    throw Error(*std::find_if(kinds.begin(), kinds.end() - 1, is_own), text("place"), text("message"));
  }
}

class PythonRuntime : public Runtime {
 public:
  explicit PythonRuntime(nb::handle object) : object_(hold(nb::borrow(object))) {}

  std::int64_t processes() const override { return ask<std::int64_t>("processes"); }
  std::int64_t process() const override { return ask<std::int64_t>("process"); }
  std::string open(std::int64_t devices) override { return ask<std::string>("open", devices); }
  Handle compile(const std::string& stablehlo, const std::string& signature) override {
    return in_python([&] { return hold(call("compile", stablehlo, signature)); });
  }
  Handle upload(const ArrayView& array, std::int64_t device) override {
    HostArray copy{array.dtype, array.shape, {array.bytes.begin(), array.bytes.end()}};
    return in_python([&] { return hold(call("upload", to_numpy(std::move(copy)), device)); });
  }
  void download(const Handle& array, std::span<std::byte> to) override {
    in_python([&] {
      const auto values = nb::cast<NumpyInput>(call("download", held(array)));
      if (values.nbytes() != to.size())
        throw Error(ErrorKind::Backend, "", "an array on a device has another size than it should");
      std::ranges::copy(view_of(values).bytes, to.begin());
    });
  }
  std::vector<Handles> execute(const Handle& program, const std::vector<Handles>& arguments) override {
    return in_python([&] { return handles_of(call("execute", held(program), objects_of(arguments))); });
  }
  std::vector<std::string> share(const std::string& message) override {
    return in_python([&] {
      std::vector<std::string> messages;
      for (const nb::handle each : call("share", nb::bytes(message.data(), message.size())))
        messages.emplace_back(nb::borrow<nb::bytes>(each).c_str(), nb::len(each));
      return messages;
    });
  }
  Traits traits() const override {
    return {.platform = ask<std::string>("platform"), .runs_kernels = ask<bool>("runs_kernels")};
  }

 private:
  nb::object call(const char* method, const auto&... arguments) const {
    return held(object_).attr(method)(arguments...);
  }
  template <typename T>
  T ask(const char* method, const auto&... arguments) const {
    return in_python([&] { return nb::cast<T>(call(method, arguments...)); });
  }

  Handle object_;
};

int run_command(const std::vector<nb::bytes>& words, nb::handle open_jax, nb::handle import_torch) {
  std::vector<const char*> argv;
  for (const nb::bytes& word : words) argv.push_back(word.c_str());
  const nb::gil_scoped_release released;
  const auto open = [&](const cli::Hosts& hosts) {
    return in_python([&] { return runtime_of(open_jax(hosts.coordinator, hosts.processes, hosts.process)); });
  };
  const auto convert = [&](const Path& file, const Path& folder, std::optional<std::int64_t> batch) {
    using enum ErrorKind;
    return in_python([&] { return nb::cast<std::vector<std::string>>(import_torch(file, folder, batch)); },
                     {BadInput, MissingBackend, NoFit, Diverged, WriteFailed, Backend, NotFound, Internal});
  };
  return cli::run(static_cast<int>(argv.size()), argv.data(), open, convert);
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised = errors().attr("of_kind")(std::string(to_string(error.kind())),
                                                       lenient_text(error.place()), lenient_text(error.message()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

ArrayView view_of(const NumpyInput& array) {
  const auto code = static_cast<Code>(array.dtype().code);
  const char* letter = code == Code::Float ? "F" : (code == Code::Int ? "I" : (code == Code::UInt ? "U" : "?"));
  return {code == Code::Bool ? "BOOL" : letter + std::to_string(array.dtype().bits),
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          {static_cast<const std::byte*>(array.data()), array.nbytes()}};
}

ArrayViews views_of(const NumpyInputs& arrays) {
  ArrayViews views;
  for (const auto& [name, array] : arrays) views.emplace(name, view_of(array));
  return views;
}

nb::object to_numpy(HostArray array) {
  auto* owned = new HostArray(std::move(array));
  const nb::capsule owner(owned, [](void* gone) noexcept { delete static_cast<HostArray*>(gone); });
  const std::vector<size_t> shape(owned->shape.begin(), owned->shape.end());
  return nb::ndarray<nb::numpy>(owned->bytes.data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(owned->dtype))
      .cast();
}

nb::dict to_numpy(HostArrays arrays) {
  nb::dict result;
  for (auto& [name, array] : arrays) result[nb::cast(name)] = to_numpy(std::move(array));
  return result;
}

void check_signals() {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::shared_ptr<Runtime> runtime_of(nb::handle object) {
  return object.is_none() ? nullptr : std::make_shared<PythonRuntime>(object);
}

std::vector<Runtime::Handles> handles_of(nb::handle lists) {
  std::vector<Runtime::Handles> result;
  for (const nb::handle list : lists) {
    Runtime::Handles& handles = result.emplace_back();
    for (const nb::handle object : list) handles.push_back(hold(nb::borrow(object)));
  }
  return result;
}

nb::list objects_of(const std::vector<Runtime::Handles>& lists) {
  nb::list result;
  for (const Runtime::Handles& handles : lists) {
    nb::list objects;
    for (const Runtime::Handle& handle : handles) objects.append(held(handle));
    result.append(objects);
  }
  return result;
}

NB_MODULE(_core, module) {
  // A session that lives until the interpreter ends is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = SHARDWRIGHT_VERSION;
  module.def("main", run_command);
  module.def("cpu_kernels", [] {
    nb::dict handlers;
    for (const auto& [name, handler] : cpu_kernels()) handlers[name.c_str()] = nb::capsule(handler);
    return handlers;
  });
  bind_compiling(module);
  bind_session(module);
  bind_serving(module);
  bind_engine(module);
}

}  // namespace shardwright::python
