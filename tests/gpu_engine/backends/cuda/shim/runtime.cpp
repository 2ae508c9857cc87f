// Runs a grid on one core, and stands in for the cuBLAS library.
//
// Each thread of a block is a fiber that runs as far as it can: to a barrier, or to its end.

#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

#include "kernel.h"

Coordinates blockIdx, threadIdx;

namespace {
const unsigned MOST_THREADS = 1024;
struct Fiber { jmp_buf place; bool is_done; char stack[1 << 15]; } fibers[MOST_THREADS];
jmp_buf scheduler;
void (*kernel)(void**);
void** arguments;

// Jumps, because switching a ucontext costs a system call.
void jump(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }

void run_thread() {
  for (;;) {
    __syncthreads();  // until the next block
    kernel(arguments);
    fibers[threadIdx.x].is_done = true;
  }
}

__attribute__((constructor)) void create_fibers() {
  for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibers[threadIdx.x].stack, 0, sizeof fibers[0].stack};
    makecontext(&context, run_thread, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}
}  // namespace

void __syncthreads() { jump(fibers[threadIdx.x].place, scheduler); }

// False if some threads of a block ended while others waited at a barrier.
extern "C" bool launch(void (*function)(void**), void** values, unsigned blocks, unsigned threads,
                       bool backwards) {
  kernel = function, arguments = values;
  for (unsigned block = 0; block < blocks; block++) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    for (unsigned done = 0; done < threads;) {
      for (unsigned turn = 0; turn < threads; turn++) {
        threadIdx.x = backwards ? threads - 1 - turn : turn;
        fibers[threadIdx.x].is_done = false;
        jump(scheduler, fibers[threadIdx.x].place);
        done += fibers[threadIdx.x].is_done;
      }
      if (0 < done && done < threads) return false;
    }
  }
  return true;
}

// cuBLAS, with the parameters of cublas_api.h. The product itself is left to `on_gemm`.
struct Handle { void* stream; void* workspace; };

extern "C" {
int (*on_gemm)(void* stream, int transa, int transb, int m, int n, int k, const void* A, int lda,
               const void* B, int ldb, void* C, int ldc, int computeType);

int cublasCreate_v2(Handle** handle) { return *handle = new Handle{}, 0; }
int cublasSetStream_v2(Handle* handle, void* stream) { return *handle = {stream, nullptr}, 0; }
int cublasSetWorkspace_v2(Handle* handle, void* at, size_t) { return handle->workspace = at, 0; }

int cublasGemmEx(Handle* handle, int transa, int transb, int m, int n, int k, const float* alpha,
                 const void* A, int Atype, int lda, const void* B, int Btype, int ldb,
                 const float* beta, void* C, int Ctype, int ldc, int computeType, int algo) {
  const int NOT_SUPPORTED = 15;
  bool is_plain = *alpha == 1 && *beta == 0 && !Atype && !Btype && !Ctype && algo == -1;
  if (!is_plain || !handle->workspace) return NOT_SUPPORTED;
  return on_gemm(handle->stream, transa, transb, m, n, k, A, lda, B, ldb, C, ldc, computeType);
}
}
