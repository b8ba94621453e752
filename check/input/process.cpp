#include "input/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr size_t kMaxErrorBytes = 2000;

struct Pipe {
  Pipe() {
    if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  Pipe(const Pipe&) = delete;
  ~Pipe() {
    close(ends[0]);
    if (ends[1] >= 0) close(ends[1]);
  }

  int ends[2]{};
};

struct Child {
  ~Child() {
    if (id == 0) return;
    kill(id, SIGKILL);
    wait();
  }

  int wait() {
    int status = -1;
    waitpid(std::exchange(id, 0), &status, 0);
    return status;
  }

  pid_t id = 0;
};

// Found before the child changes its folder, since PATH may hold relative ones.
std::filesystem::path find_tool(const std::string& name) {
  const char* variable = std::getenv("PATH");
  for (std::string_view folders = variable ? variable : ""; !folders.empty();) {
    const std::filesystem::path path = std::filesystem::path(take_until(folders, ':')) / name;
    if (access(path.c_str(), X_OK) == 0) return std::filesystem::absolute(path);
  }
  throw BadInput(
      name +
      " is needed to read it, and is not on PATH. It comes with the CUDA toolkit; or run `pip install nvidia-cuda-" +
      name + "` and add site-packages/nvidia/cu13/bin to PATH");
}

}  // namespace

ProcessResult run_tool(const std::vector<std::string>& arguments, const std::filesystem::path& folder,
                       const Deadline& deadline, const std::function<void(std::string_view)>& sink) {
  const std::filesystem::path tool = find_tool(arguments[0]);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  Pipe output, errors;
  Child child;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.ends[1], STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  const int failure = posix_spawn(&child.id, tool.c_str(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure) {
    child.id = 0;
    throw BadInput("cannot run " + tool.string() + ": " + std::generic_category().message(failure));
  }
  close(std::exchange(output.ends[1], -1));
  close(std::exchange(errors.ends[1], -1));

  ProcessResult result;
  std::vector<char> buffer(size_t{1} << 16);
  for (pollfd open[] = {{output.ends[0], POLLIN, 0}, {errors.ends[0], POLLIN, 0}};
       open[0].fd >= 0 || open[1].fd >= 0;) {
    deadline.check();
    if (poll(open, 2, 100) <= 0) continue;
    for (pollfd& stream : open) {
      if (!stream.revents) continue;
      const ssize_t size = read(stream.fd, buffer.data(), buffer.size());
      if (size <= 0) {
        stream.fd = -1;
      } else if (&stream == open) {
        sink({buffer.data(), static_cast<size_t>(size)});
      } else if (result.errors.size() < kMaxErrorBytes) {
        result.errors.append(buffer.data(), std::min<size_t>(size, kMaxErrorBytes));
      }
    }
  }
  result.succeeded = child.wait() == 0;
  result.errors = std::string(trim(result.errors));
  return result;
}

}  // namespace plumb::check
