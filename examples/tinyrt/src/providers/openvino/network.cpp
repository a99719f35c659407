// Hands the model to OpenVINO, which compiles it for the CPU. Its C API keeps the two C++ runtimes apart.
#include <openvino/c/openvino.h>
#include <tinyrt/provider.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Shape = std::vector<int64_t>;
template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

void check(ov_status_e status) {
  if (status != OK) throw std::runtime_error(std::string("OpenVINO: ") + ov_get_error_info(status));
}

// `create` takes the address to fill as its last argument.
template <class T, class Create, class... Arguments>
Owned<T> make(void (*release)(T*), Create create, Arguments... arguments) {
  T* object = nullptr;
  check(create(arguments..., &object));
  return {object, release};
}

Owned<ov_tensor_t> view(ov_element_type_e type, Shape shape, const void* data) {
  const ov_shape_t dimensions{static_cast<int64_t>(shape.size()), shape.data()};
  return make(ov_tensor_free, ov_tensor_create_from_host_ptr, type, dimensions, const_cast<void*>(data));
}

// The model in OpenVINO's own format: a graph in XML, and the constants beside it.
class Graph {
 public:
  Graph(const tinyrt_layer* layers, size_t count) {
    const std::string batch = "?," + std::to_string(layers[0].inputs);
    int values = add("Parameter", "element_type='f32' shape='" + batch + "'", {});
    for (const tinyrt_layer* layer = layers; layer != layers + count; ++layer) {
      const int weights = constant(layer->weights, layer->outputs, layer->inputs);
      values = add("MatMul", "transpose_a='false' transpose_b='true'", {values, weights});
      values = add("Add", "auto_broadcast='numpy'", {values, constant(layer->bias, 1, layer->outputs)});
      if (layer->relu) values = add("Relu", "", {values});
    }
    add("Result", "", {values});
  }

  std::string xml() const {
    return "<net name='tinyrt' version='11'><layers>" + nodes_ + "</layers><edges>" + edges_ + "</edges></net>";
  }

  std::vector<float> constants;

 private:
  int constant(const float* values, size_t rows, size_t columns) {
    const std::string place = "offset='" + std::to_string(constants.size() * sizeof(float)) + "' size='" +
                              std::to_string(rows * columns * sizeof(float)) + "'";
    constants.insert(constants.end(), values, values + rows * columns);
    return add("Const", "element_type='f32' shape='" + std::to_string(rows) + "," + std::to_string(columns) + "' " + place, {});
  }

  // OpenVINO works the ports' shapes out by itself. Port 9 is every node's output.
  int add(const std::string& type, const std::string& attributes, const std::vector<int>& inputs) {
    const std::string id = std::to_string(count_);
    nodes_ += "<layer id='" + id + "' name='n" + id + "' type='" + type + "' version='opset1'><data " + attributes + "/><input>";
    for (size_t port = 0; port < inputs.size(); ++port) {
      nodes_ += "<port id='" + std::to_string(port) + "'/>";
      edges_ += "<edge from-layer='" + std::to_string(inputs[port]) + "' from-port='9' to-layer='" + id + "' to-port='" +
                std::to_string(port) + "'/>";
    }
    nodes_ += type == "Result" ? "</input></layer>" : "</input><output><port id='9' precision='FP32'/></output></layer>";
    return count_++;
  }

  std::string nodes_, edges_;
  int count_ = 0;
};

class OpenVinoModel {
 public:
  OpenVinoModel(const tinyrt_layer* layers, size_t count)
      : graph_(layers, count), inputs_(layers[0].inputs), outputs_(layers[count - 1].outputs) {
    const std::string xml = graph_.xml();
    const auto bytes = static_cast<int64_t>(graph_.constants.size() * sizeof(float));
    const auto constants = view(U8, {bytes}, graph_.constants.data());
    const auto model =
        make(ov_model_free, ov_core_read_model_from_memory_buffer, core_.get(), xml.data(), xml.size(), constants.get());
    // Left to itself, OpenVINO computes in 16 bits on processors that can.
    ov_compiled_model_t* compiled = nullptr;
    check(ov_core_compile_model(core_.get(), model.get(), "CPU", 2, &compiled, "INFERENCE_PRECISION_HINT", "f32"));
    compiled_.reset(compiled);
  }

  void run(const float* input, size_t batch, float* output) const {
    const auto request = make(ov_infer_request_free, ov_compiled_model_create_infer_request, compiled_.get());
    const auto rows = view(F32, {static_cast<int64_t>(batch), static_cast<int64_t>(inputs_)}, input);
    check(ov_infer_request_set_input_tensor(request.get(), rows.get()));
    check(ov_infer_request_infer(request.get()));
    const auto result = make(ov_tensor_free, ov_infer_request_get_output_tensor, request.get());
    void* values = nullptr;
    check(ov_tensor_data(result.get(), &values));
    std::copy_n(static_cast<const float*>(values), batch * outputs_, output);
  }

 private:
  Graph graph_;  // OpenVINO reads the constants where they are.
  size_t inputs_, outputs_;
  Owned<ov_core_t> core_ = make(ov_core_free, ov_core_create);
  Owned<ov_compiled_model_t> compiled_{nullptr, ov_compiled_model_free};
};

}  // namespace

TINYRT_PROVIDER(OpenVinoModel)
