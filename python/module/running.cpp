// What keeps state on devices: sessions, servers and embedding engines.

#include "python/module/bridge.h"
#include "shardwright/engine.h"
#include "shardwright/serving.h"
#include "shardwright/transforms.h"

namespace shardwright::python {
namespace {

using namespace nb::literals;
using embedding::Engine;

/// From a dict of arrays, or from the capsule of an Arrow stream. `kept` holds the arrays meanwhile.
BatchColumns columns_of(nb::handle batch, NumpyInputs& kept) {
  if (nb::isinstance<nb::capsule>(batch))
    return static_cast<ArrowArrayStream*>(nb::borrow<nb::capsule>(batch).data("arrow_array_stream"));
  kept = nb::cast<NumpyInputs>(batch);
  return views_of(kept);
}

embedding::Features features_of(const NumpyInputs& values, const NumpyInputs& lengths) {
  embedding::Features features;
  for (const auto& [name, array] : values) {
    embedding::Ids& ids = features.emplace(name, view_of(array)).first->second;
    if (const auto found = lengths.find(name); found != lengths.end()) ids.lengths = view_of(found->second);
  }
  return features;
}

/// What sessions and engines both have.
template <typename Holder>
nb::class_<Holder> bind_holder(nb::module_& module, const char* name) {
  return nb::class_<Holder>(module, name)
      .def("weights",
           [](Holder& self, const std::string& tensor) {
             return to_numpy(long_call([&] { return self.weights(tensor); }));
           })
      .def("set_weights",
           [](Holder& self, const std::string& tensor, const NumpyInput& values) {
             long_call([&] { self.set_weights(tensor, view_of(values)); });
           })
      .def("save", &Holder::save, "path"_a, "keep"_a.none(), nb::call_guard<nb::gil_scoped_release>())
      .def("table_counts",
           [](const Holder& self) { return counts_record(long_call([&] { return self.table_counts(); })); })
      .def("steps_done", &Holder::steps_done, nb::call_guard<nb::gil_scoped_release>())
      .def("out_of_range", &Holder::out_of_range, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<PendingLoss>(module, "PendingLoss").def("result", [](const PendingLoss& self) {
    return long_call([&] { return self.result(); });
  });
  bind_holder<Session>(module, "Session")
      .def("__init__",
           [](Session* self, const Compiled& compiled, const nb::dict& given) {
             SessionOptions options{.runtime = runtime_of(given["runtime"])};
             SHARDWRIGHT_READ(given, options, backend, learn_from, allow_out_of_range, on_message);
             if (!given["init"].is_none()) options.init = weight_options(nb::cast<nb::dict>(given["init"]));
             long_call([&] { new (self) Session(compiled, options); });
           })
      .def("train",
           [](Session& self, nb::handle batch, const std::map<std::string, double>& rates) {
             NumpyInputs kept;
             return long_call([&, columns = columns_of(batch, kept)] { return self.train(columns, rates); });
           })
      .def("submit",
           [](Session& self, nb::handle batch, const std::map<std::string, double>& rates) {
             NumpyInputs kept;
             return long_call([&, columns = columns_of(batch, kept)] { return self.submit(columns, rates); });
           })
      .def("predict", [](Session& self, nb::handle batch) {
        NumpyInputs kept;
        return to_numpy(long_call([&, columns = columns_of(batch, kept)] { return self.predict(columns); }));
      });
}

void bind_serving(nb::module_& module) {
  nb::class_<Transforms>(module, "Transforms")
      .def("__init__", [](Transforms* self, const Path& folder,
                          const MessageHandler& tell) { long_call([&] { new (self) Transforms(folder, tell); }); })
      .def("columns", [](const Transforms& self) { return columns_record(self.columns()); })
      .def("apply", [](const Transforms& self, nb::handle batch) {
        NumpyInputs kept;
        return to_numpy(long_call([&, columns = columns_of(batch, kept)] { return self(columns); }));
      });
  nb::class_<Server>(module, "Server")
      .def("__init__",
           [](Server* self, const Path& folder, const nb::dict& given) {
             ServerOptions options;
             SHARDWRIGHT_READ(given, options, host, port, cluster, memory, backend, init, table_precision,
                              allow_out_of_range, max_request_bytes, max_rows, max_queue, on_message);
             long_call([&] { new (self) Server(folder, options); });
           })
      .def("address", &Server::address)
      .def("model_name", &Server::model_name)
      .def("stop", &Server::stop, nb::call_guard<nb::gil_scoped_release>());
}

void bind_engine(nb::module_& module) {
  using Arrays = const NumpyInputs&;
  module.def("normalize_config", embedding::normalize);
  bind_holder<Engine>(module, "Engine")
      .def("__init__",
           [](Engine* self, const std::string& config, const std::vector<embedding::RateFunction>& rates,
              const nb::dict& given) {
             embedding::EngineOptions options{.plan = compile_options(given), .runtime = runtime_of(given["runtime"])};
             SHARDWRIGHT_READ(given, options, backend, allow_out_of_range);
             new (self) Engine(embedding::SerializedConfig{config, rates}, options);
           })
      .def(
          "build", [](Engine& self, std::optional<std::int64_t> batch) { long_call([&] { self.build(batch); }); },
          "batch"_a.none())
      .def("compiled", [](const Engine& self) { return long_call([&] { return self.compiled(); }); })
      .def("program",
           [](const Engine& self, const std::string& name) {
             EmittedProgram program = long_call([&] { return self.program(name); });
             return std::pair(std::move(program.stablehlo), std::move(program.signature));
           })
      .def("enqueue",
           [](Engine& self, Arrays values, Arrays lengths, Arrays weights, bool training) {
             long_call([&] { self.enqueue(features_of(values, lengths), views_of(weights), training); });
           })
      .def("dequeue", [](Engine& self) { return to_numpy(long_call([&] { return self.dequeue(); })); })
      .def("apply_gradients",
           [](Engine& self, Arrays gradients) { long_call([&] { self.apply_gradients(views_of(gradients)); }); })
      .def("discard", [](Engine& self) { long_call([&] { self.discard(); }); })
      .def("lookup",
           [](Engine& self, Arrays values, Arrays lengths, Arrays weights) {
             return to_numpy(long_call([&] { return self.lookup(features_of(values, lengths), views_of(weights)); }));
           })
      .def("load",
           [](Engine& self, const nb::dict& given) {
             return long_call([&, options = weight_options(given)] { return self.load(options).initialised; });
           })
      .def("reserve", &Engine::reserve, nb::call_guard<nb::gil_scoped_release>())
      .def("forget_load", [](Engine& self) { long_call([&] { self.forget_load(); }); })
      .def("swap_state", [](Engine& self, const nb::list& buffers, std::int64_t steps_done) {
        embedding::DeviceState state{.buffers = handles_of(buffers), .steps_done = steps_done};
        long_call([&] { self.swap_state(state); });
        return nb::make_tuple(objects_of(state.buffers), objects_of(state.constants), state.steps_done);
      });
}

}  // namespace shardwright::python
