// With LD_PRELOAD, adds to a process's time of day the seconds that the file SKEW_FILE holds, as 8 bytes. They may change.
// libfaketime will not do: it misses cnd_timedwait, in which librdkafka then waits for as long as the clock is ahead.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t none, *skew = &none;
// A deadline is in terms of the time that its thread read last.
static _Thread_local int64_t last_skew __attribute__((tls_model("initial-exec")));
static __typeof__(clock_gettime) *_Atomic real_clock;
static __typeof__(cnd_timedwait) *real_wait;

__attribute__((constructor)) static void start(void) {
  real_wait = dlsym(RTLD_NEXT, "cnd_timedwait");
  int file = open(getenv("SKEW_FILE"), O_RDONLY);
  skew = mmap(NULL, sizeof *skew, PROT_READ, MAP_SHARED, file, 0);
  if (skew == MAP_FAILED) abort();
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  if (!real_clock) real_clock = dlsym(RTLD_NEXT, "clock_gettime");
  int outcome = real_clock(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += last_skew = *skew;
  return outcome;
}

int timespec_get(struct timespec *now, int base) { return clock_gettime(CLOCK_REALTIME, now) ? 0 : base; }

int gettimeofday(struct timeval *now, void *zone) {
  struct timespec exact;
  int outcome = clock_gettime(CLOCK_REALTIME, &exact);
  TIMESPEC_TO_TIMEVAL(now, &exact);
  return outcome;
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *end) {
  return real_wait(condition, mutex, &(struct timespec){end->tv_sec - last_skew, end->tv_nsec});
}
