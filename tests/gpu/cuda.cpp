#include "gpu/cuda.hpp"

#include <algorithm>
#include <vector>

#include "rig/backend.hpp"

namespace plumb::rig {
namespace {

cudaStream_t main_stream() { return static_cast<cudaStream_t>(backend::main_stream()); }

/// Through the driver: the library has its own copy of the runtime, whose kernels ours does not know.
CUDA_KERNEL_NODE_PARAMS launch_of(cudaGraphNode_t node) {
  CUDA_KERNEL_NODE_PARAMS launch{};
  CALL_DRIVER(cuGraphKernelNodeGetParams, node, &launch);
  return launch;
}

}  // namespace

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

int device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, backend::device()));
  return value;
}

Graph::Graph(const std::function<void()>& record) {
  check(cudaStreamBeginCapture(main_stream(), cudaStreamCaptureModeGlobal));
  try {
    record();
  } catch (...) {
    cudaStreamEndCapture(main_stream(), &graph_);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(main_stream(), &graph_));
  check(cudaGraphInstantiate(&executable_, graph_));
}

Graph::~Graph() {
  if (backend::lost()) return;
  cudaGraphExecDestroy(executable_);
  cudaGraphDestroy(graph_);
}

void Graph::replay() const { check(cudaGraphLaunch(executable_, main_stream())); }

int Graph::programmatic_edges() const {
  std::size_t count = 0;
  check(cudaGraphGetEdges(graph_, nullptr, nullptr, nullptr, &count));
  if (count == 0) return 0;
  std::vector<cudaGraphNode_t> from(count);
  std::vector<cudaGraphNode_t> to(count);
  std::vector<cudaGraphEdgeData> edges(count);
  check(cudaGraphGetEdges(graph_, from.data(), to.data(), edges.data(), &count));
  return static_cast<int>(std::ranges::count(edges, +cudaGraphDependencyTypeProgrammatic, &cudaGraphEdgeData::type));
}

std::vector<cudaGraphNode_t> Graph::kernel_nodes() const {
  std::size_t count = 0;
  check(cudaGraphGetNodes(graph_, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  check(cudaGraphGetNodes(graph_, nodes.data(), &count));
  std::erase_if(nodes, [](cudaGraphNode_t node) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type));
    return type != cudaGraphNodeTypeKernel;
  });
  return nodes;
}

int Graph::kernels() const { return static_cast<int>(kernel_nodes().size()); }

bool Graph::launches(std::string_view part_of_name, unsigned cluster) const {
  return std::ranges::any_of(kernel_nodes(), [&](cudaGraphNode_t node) {
    const char* name = nullptr;
    CALL_DRIVER(cuFuncGetName, &name, launch_of(node).func);
    if (std::string_view(name).find(part_of_name) == std::string_view::npos) return false;
    CUkernelNodeAttrValue value{};
    if (cluster != 0) CALL_DRIVER(cuGraphKernelNodeGetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
    return cluster == 0 || std::max(value.clusterDim.x, 1U) == cluster;
  });
}

unsigned Graph::largest_grid() const {
  unsigned largest = 0;
  for (cudaGraphNode_t node : kernel_nodes()) {
    const CUDA_KERNEL_NODE_PARAMS launch = launch_of(node);
    largest = std::max(largest, launch.gridDimX * launch.gridDimY * launch.gridDimZ);
  }
  return largest;
}

}  // namespace plumb::rig
