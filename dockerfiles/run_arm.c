/* Preloaded into every process, Arm or not: an Arm program is started under qemu.
 *
 * It does what the kernel's binfmt table would, which only the host's root can change. It may run
 * in the child of a vfork, so it allocates nothing. QEMU and ROOT come from the compiler's flags.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef char *const *Words;
typedef int Spawn(pid_t *, const char *, const posix_spawn_file_actions_t *,
                  const posix_spawnattr_t *, Words, Words);
/* How to start a program: by exec, or else by posix_spawn with these. */
typedef struct {
    int spawn;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
} Way;

enum { HEAD = 256 };
static int (*real_execve)(const char *, Words, Words), (*real_execvpe)(const char *, Words, Words);
static Spawn *real_spawn, *real_spawnp;

__attribute__((constructor)) static void find_real_functions(void) {
    real_execve = dlsym(RTLD_NEXT, "execve");
    real_execvpe = dlsym(RTLD_NEXT, "execvpe");
    real_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    real_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
}

static size_t count(Words words) {
    size_t number = 0;
    while (words && words[number]) number++;
    return number;
}

static int is_program(const char *path) {
    struct stat status;
    return !access(path, X_OK) && !stat(path, &status) && S_ISREG(status.st_mode);
}

static int is_arm(const char *path, char head[HEAD]) {
    memset(head, 0, HEAD);
    int file = is_program(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return 0;
    ssize_t size = read(file, head, HEAD - 1);
    close(file);
    return size > 20 && !memcmp(head, ELFMAG, SELFMAG) && (unsigned char)head[18] == EM_AARCH64;
}

static int start(Way way, const char *path, Words argv, Words env) {
    if (!way.spawn) return real_execve(path, argv, env);
    return real_spawn(way.pid, path, way.actions, way.attributes, argv, env);
}

/* `first` is the program, its argv[0], and for a script the arguments that the kernel adds. */
static int emulate(Way way, Words first, Words argv, Words env) {
    char *words[count(argv) + 2 * count(env) + 16], *kept[count(env) + 1];
    char **word = words, **variable = kept;
    char *const options[] = {QEMU, "-cpu", "max,pauth=off", "-L", ROOT, "-0", first[1], NULL};
    for (Words one = options; *one; one++) *word++ = *one;
    for (; env && *env; env++) {
        if (strncmp(*env, "LD_", 3)) *variable++ = *env;
        else *word++ = "-E", *word++ = *env; /* they are meant for Arm's loader, not for qemu's */
    }
    *word++ = "--", *word++ = first[0];
    for (Words one = first + 2; *one; one++) *word++ = *one;
    for (size_t place = 1; place < count(argv); place++) *word++ = argv[place];
    *word = *variable = NULL;
    return start(way, QEMU, words, kept);
}

static const char *on_path(const char *name, char found[PATH_MAX]) {
    const char *folders = getenv("PATH");
    if (strchr(name, '/')) return name;
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        int length = strcspn(folders, ":");
        snprintf(found, PATH_MAX, "%.*s%s%s", length, folders, length ? "/" : "", name);
        if (is_program(found)) return found;
        if (!*(folders += length)) return "";
    }
}

static int run(Way way, int searches, const char *name, Words argv, Words env) {
    char found[PATH_MAX], head[HEAD], other[HEAD];
    char *path = (char *)(searches ? on_path(name, found) : name);
    if (!real_execve) find_real_functions();
    if (is_arm(path, head))
        return emulate(way, (char *[]){path, count(argv) ? argv[0] : path, NULL}, argv, env);
    if (!strncmp(head, "#!", 2)) {
        head[strcspn(head, "\n")] = 0;
        char *interpreter = head + 2 + strspn(head + 2, " \t");
        char *option = interpreter + strcspn(interpreter, " \t");
        if (*option) *option++ = 0;
        option += strspn(option, " \t");
        char *first[] = {interpreter, interpreter, *option ? option : path, *option ? path : 0, 0};
        if (is_arm(interpreter, other)) return emulate(way, first, argv, env);
    }
    if (!searches) return start(way, name, argv, env);
    if (!way.spawn) return real_execvpe(name, argv, env);
    return real_spawnp(way.pid, name, way.actions, way.attributes, argv, env);
}

int execve(const char *path, Words argv, Words env) { return run((Way){0}, 0, path, argv, env); }
int execv(const char *path, Words argv) { return run((Way){0}, 0, path, argv, environ); }
int execvpe(const char *name, Words argv, Words env) { return run((Way){0}, 1, name, argv, env); }
int execvp(const char *name, Words argv) { return run((Way){0}, 1, name, argv, environ); }

#define WITH_LIST(function, searches)                                        \
    int function(const char *name, const char *first, ...) {                 \
        char *argv[1024] = {(char *)first};                                  \
        va_list rest;                                                        \
        va_start(rest, first);                                               \
        for (int place = 1; place < 1023 && argv[place - 1]; place++)        \
            argv[place] = va_arg(rest, char *);                              \
        va_end(rest);                                                        \
        return run((Way){0}, searches, name, argv, environ);                 \
    }
WITH_LIST(execl, 0)
WITH_LIST(execlp, 1)

#define SPAWNING(function, searches)                                                         \
    int function(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,    \
                 const posix_spawnattr_t *attributes, Words argv, Words env) {               \
        return run((Way){1, pid, actions, attributes}, searches, name, argv, env);           \
    }
SPAWNING(posix_spawn, 0)
SPAWNING(posix_spawnp, 1)
