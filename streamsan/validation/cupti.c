// Lists the driver calls of this process through CUPTI's callbacks, as one line of JSON each.
#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static char text[1 << 24];
static size_t used;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread double entered;

#define SAY(...) (used += snprintf(text + used, sizeof text - used, __VA_ARGS__))
#define FIELD(key, field) SAY(", \"" key "\": %llu", (unsigned long long)a->field)
#define STREAM FIELD("stream", hStream)
#define EVENT FIELD("event", hEvent)
#define COPY(to, from) FIELD("to", to), FIELD("from", from), FIELD("bytes", ByteCount)
#define FILL FIELD("to", dstDevice), FIELD("count", N)
#define END(key, end)                                                               \
  SAY(", \"" key "\": %llu", a->pCopy->end##MemoryType == CU_MEMORYTYPE_HOST        \
                                 ? (unsigned long long)a->pCopy->end##Host          \
                                 : (unsigned long long)a->pCopy->end##Device)
#define ROWS END("to", dst), END("from", src), FIELD("bytes", pCopy->WidthInBytes * a->pCopy->Height)
// A call's variants, such as the one for the per-thread default stream, share its parameters.
#define CALL(call, version, ...)                                                    \
  if (length == strlen(#call) && !strncmp(c->functionName, #call, length)) {        \
    const call##version##_params *a = c->functionParams;                            \
    __VA_ARGS__;                                                                    \
  }

static void say_arguments(const CUpti_CallbackData *c) {
  size_t length = strcspn(c->functionName, "_");
  CALL(cuMemcpy, , COPY(dst, src))
  CALL(cuMemcpyAsync, , COPY(dst, src), STREAM)
  CALL(cuMemcpyHtoD, _v2, COPY(dstDevice, srcHost))
  CALL(cuMemcpyDtoH, _v2, COPY(dstHost, srcDevice))
  CALL(cuMemcpyDtoD, _v2, COPY(dstDevice, srcDevice))
  CALL(cuMemcpyHtoDAsync, _v2, COPY(dstDevice, srcHost), STREAM)
  CALL(cuMemcpyDtoHAsync, _v2, COPY(dstHost, srcDevice), STREAM)
  CALL(cuMemcpyDtoDAsync, _v2, COPY(dstDevice, srcDevice), STREAM)
  CALL(cuMemcpy2D, _v2, ROWS)
  CALL(cuMemcpy2DUnaligned, _v2, ROWS)
  CALL(cuMemcpy2DAsync, _v2, ROWS, STREAM)
  CALL(cuMemsetD8, _v2, FILL)
  CALL(cuMemsetD32, _v2, FILL)
  CALL(cuMemsetD8Async, , FILL, STREAM)
  CALL(cuMemsetD32Async, , FILL, STREAM)
  CALL(cuLaunchKernel, , STREAM)
  CALL(cuLaunchKernelEx, , FIELD("stream", config->hStream))
  CALL(cuLaunchCooperativeKernel, , STREAM)
  CALL(cuLaunchHostFunc, , STREAM)
  CALL(cuGraphLaunch, , STREAM)
  CALL(cuStreamBeginCapture, _v2, STREAM)
  CALL(cuStreamEndCapture, , STREAM)
  CALL(cuStreamSynchronize, , STREAM)
  CALL(cuStreamQuery, , STREAM)
  CALL(cuStreamWaitEvent, , STREAM, EVENT)
  CALL(cuEventRecord, , STREAM, EVENT)
  CALL(cuEventRecordWithFlags, , STREAM, EVENT)
  CALL(cuEventSynchronize, , EVENT)
  CALL(cuEventQuery, , EVENT)
  CALL(cuMemAllocAsync, , STREAM)
  CALL(cuMemFreeAsync, , STREAM)
}

static void CUPTIAPI note(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void *data) {
  const CUpti_CallbackData *c = data;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  double now = time.tv_sec * 1e3 + time.tv_nsec / 1e6;
  if (c->callbackSite == CUPTI_API_ENTER) {
    entered = now;
    return;
  }
  int status = c->functionReturnValue ? *(CUresult *)c->functionReturnValue : 0;
  int asks = strstr(c->functionName, "Get") || strstr(c->functionName, "SetCurrent");
  if (asks || used + 1024 > sizeof text) return;
  pthread_mutex_lock(&lock);
  SAY("{\"call\": \"%s\", \"id\": %u, \"status\": %d, \"ms\": %.1f", c->functionName, id, status,
      now - entered);
  say_arguments(c);
  SAY("}\n");
  pthread_mutex_unlock(&lock);
}

int start(void) {
  CUpti_SubscriberHandle subscriber;
  int status = cuptiSubscribe(&subscriber, note, 0);
  return status ? status : cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}

const char *take(void) {
  text[used] = 0;
  used = 0;
  return text;
}
