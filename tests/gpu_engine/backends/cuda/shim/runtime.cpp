// Runs a grid on one core, and stands in for the cuBLAS library.
//
// Each thread of a block is a fiber that runs as far as it can: to a barrier, or to its end.
// A warp runs on until all of its threads wait for the block.

#include <setjmp.h>
#include <stddef.h>
#include <string.h>
#include <ucontext.h>

#include "kernel.h"

Coordinates blockIdx, threadIdx;
bool is_misaligned;
float4 shared_vectors[1 << 14];

namespace {
const unsigned MOST_THREADS = 1024, WARP = 32, FENCE = 256;
const char NAN_BYTE = -1;
enum Stop { AT_WARP, AT_BLOCK, AT_END, APART };
struct Fiber { jmp_buf place; Stop stop; float offered; char stack[1 << 15]; } fibers[MOST_THREADS];
jmp_buf scheduler;
void (*kernel)(void**);
void** arguments;

// Jumps, because switching a ucontext costs a system call.
void jump(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }

void wait(Stop stop) {
  fibers[threadIdx.x].stop = stop;
  jump(fibers[threadIdx.x].place, scheduler);
}

void run_thread() {
  for (;;) {
    wait(AT_END);
    kernel(arguments);
  }
}

Stop run_warp(unsigned start, unsigned threads, bool backwards) {
  do {
    for (unsigned turn = 0; turn < threads; turn++) {
      threadIdx.x = start + (backwards ? threads - 1 - turn : turn);
      jump(scheduler, fibers[threadIdx.x].place);
    }
    for (unsigned i = 1; i < threads; i++)
      if (fibers[start + i].stop != fibers[start].stop) return APART;
  } while (fibers[start].stop == AT_WARP);
  return fibers[start].stop;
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

void __syncthreads() { wait(AT_BLOCK); }
void __syncwarp() { wait(AT_WARP); }

float __shfl_xor_sync(unsigned, float value, int distance) {
  fibers[threadIdx.x].offered = value;
  __syncwarp();
  value = fibers[threadIdx.x ^ distance].offered;
  __syncwarp();
  return value;
}

// What went wrong, or null.
extern "C" const char* launch(void (*function)(void**), void** values, unsigned blocks,
                              unsigned threads, unsigned shared_bytes, bool backwards) {
  kernel = function, arguments = values, is_misaligned = false;
  char* fence = (char*)shared_vectors + shared_bytes;
  const unsigned warps = (threads + WARP - 1) / WARP;
  for (unsigned block = 0; block < blocks; block++) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    memset(shared_vectors, NAN_BYTE, shared_bytes + FENCE);
    for (Stop first = AT_BLOCK; first != AT_END;) {
      for (unsigned turn = 0; turn < warps; turn++) {
        const unsigned start = (backwards ? warps - 1 - turn : turn) * WARP;
        const Stop stop = run_warp(start, min(WARP, threads - start), backwards);
        if (turn == 0) first = stop;
        if (stop == APART || stop != first) return "only some threads reached a barrier";
      }
    }
    for (unsigned i = 0; i < FENCE; i++)
      if (fence[i] != NAN_BYTE) return "a write outside the block's shared memory";
  }
  return is_misaligned ? "a vector was loaded from an odd address" : nullptr;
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
