// With LD_PRELOAD, puts a process's time of day YEARS ahead. faketime cannot: it misses cnd_timedwait, in which
// librdkafka would then wait for all those years.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/time.h>
#include <threads.h>
#include <time.h>

#define SHIFT (YEARS * 365LL * 24 * 3600)
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int clock_gettime(clockid_t clock, struct timespec *now) {
  static __typeof__(clock_gettime) *_Atomic real;
  if (!real) real = REAL(clock_gettime);
  int outcome = real(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += SHIFT;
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
  return REAL(cnd_timedwait)(condition, mutex, &(struct timespec){end->tv_sec - SHIFT, end->tv_nsec});
}
