"""Programs that depend on something of a library's headers without naming it."""

import pytest

pytestmark = pytest.mark.docker

SYSTEM = "#include <cstdio>\n#include <functional>\n#include <type_traits>\n#include <vector>\n"
# Each has a header, the code that uses it, and an expression that is 7 only with all of the header.
CASES = {
    "overload": (
        "namespace at { inline int f(long) { return 0; } }"
        "namespace at { inline namespace v1 { inline int f(int) { return 7; } } }",
        "",
        "at::f(1)",
    ),
    "overload through a using-directive": (
        "namespace at { inline int f(int) { return 7; } }"
        "namespace c10 { inline int f(long) { return 0; } }"
        "namespace torch { using namespace at; using namespace c10; }",
        "",
        "torch::f(1)",
    ),
    "function found through an argument": (
        "namespace nn { struct M {}; inline int size(M) { return 7; } }"
        "namespace at { inline auto make() { return nn::M(); } }",
        "template <class T> int size(T) { return 0; }",
        "size(at::make())",
    ),
    "function found through a lambda": (
        "namespace nn { inline auto make() { return [] {}; }"
        "template <class T> int size(const T&, int) { return 7; } }",
        "template <class T> int size(const T&, long) { return 0; }",
        "size(nn::make(), 1)",
    ),
    "operator through a conversion": (
        "namespace at { struct T { operator long() const { return 0; } };"
        "struct V { V(int) {} }; inline int operator+(T, V) { return 7; } }",
        "template <class A> auto add(A a, int) -> decltype(operator+(a, 1)) {"
        " return operator+(a, 1); }\ntemplate <class A> int add(A, long) { return 0; }",
        "add(at::T(), 0)",
    ),
    "swap that the standard library finds": (
        "namespace at { struct T { int n = 0; }; inline void swap(T& a, T&) { a.n = 7; } }",
        "int f() { at::T a[1], b[1]; std::iter_swap(a, b); return a->n; }",
        "f()",
    ),
    "specialisation": (
        "namespace at { struct T {}; template <class> struct Size { enum { n = 0 }; };"
        "template <> struct Size<T> { enum { n = 7 }; }; inline T make() { return {}; } }",
        "",
        "at::Size<decltype(at::make())>::n",
    ),
    "specialisation for an alias": (
        "namespace at { template <class> struct Size { enum { n = 0 }; }; using Id = long;"
        "template <> struct Size<Id> { enum { n = 7 }; }; }",
        "",
        "at::Size<long>::n",
    ),
    "specialisation for a member type": (
        "namespace at { template <class> struct Size { enum { n = 0 }; }; struct Id {};"
        "struct Box { using Id = long; }; template <> struct Size<Box::Id> { enum { n = 7 }; }; }",
        "",
        "at::Size<long>::n",
    ),
    "specialisation whose parameter is named like a class": (
        "namespace at { template <class> struct Size { enum { n = 0 }; }; struct Id {};"
        "template <class Id> struct Size<Id*> { enum { n = 7 }; }; }",
        "",
        "at::Size<long*>::n",
    ),
    "specialisation of the standard library": (
        "namespace at { struct T {}; }"
        "namespace std { template <> struct less<at::T> {"
        " int operator()(at::T, at::T) const { return 7; } }; }",
        "",
        "std::less<at::T>()({}, {})",
    ),
    "class that is only defined later": (
        "namespace nn { struct M; struct B {}; } namespace at { inline nn::M* get() { return 0; } }"
        "namespace nn { struct M : B {}; }",
        "int f(void*) { return 0; } int f(nn::B*) { return 7; }",
        "f(at::get())",
    ),
    "override without the keyword": (
        "namespace at { struct B { virtual int v() { return 0; } int call() { return v(); } };"
        "struct D : B { int v() { return 7; } }; }",
        "",
        "at::D().call()",
    ),
    "method that a template asks about": (
        "namespace at { struct T { void rare(); };"
        "template <class U> auto has(U u) -> decltype(u.rare(), 0) { return 7; }"
        "inline int has(...) { return 0; } }",
        "",
        "at::has(at::T())",
    ),
    "static initialiser": (
        "namespace at { inline int n; }"
        "namespace nn { struct R { R(int x) { at::n += x; } }; constexpr int one = 1;"
        "static R a(one); namespace { R b(2); } struct S { static inline R c = 4; }; }",
        "",
        "at::n",
    ),
    "static member that unused code instantiates": (
        "namespace at { inline int n; }"
        "namespace nn { template <class T> struct R { static int x; };"
        "template <class T> int R<T>::x = at::n = 7; template <class T> int g() { return R<T>::x; }"
        "struct S { int unused() { return g<int>(); } }; }",
        "",
        "at::n",
    ),
    "friend that another class defines": (
        "namespace at { int f(int); struct S { friend int f(int) { return 7; } }; }",
        "",
        "at::f(1)",
    ),
    "macro": ("#define SEVEN 7\n", "#ifndef SEVEN\n#define SEVEN 0\n#endif\n", "SEVEN"),
    "system header": (
        "#include <math.h>\n",
        'extern "C" int abs(int) noexcept;',
        "abs(-3.5) * 2",
    ),
    "pragma": (
        "#pragma pack(1)\nnamespace at { struct Unused {}; }",
        "struct S { char a; int b; short c; };",
        "sizeof(S)",
    ),
    "line of a call in a macro": (
        "namespace at { inline int line(int n = __builtin_LINE()) { return n; } }\n"
        "#define AT(x) (x + at::line())\n",
        "#line 7\nint f() { return AT(\n\n0); }",
        "f()",
    ),
}
UNUSED = "\nnamespace nn::other { inline int unused() { return 1; } }\n"
FILES = {"t/ATen/ops/empty.h": ""}


def program(header, code, expression):
    main = f'int main() {{ printf("result %d\\n", int({expression})); }}'
    return f"{SYSTEM}#include <{header}>\n{code}\n{main}\n"


@pytest.mark.parametrize(("compiler", "suffix"), [("g++", "cpp"), ("nvcc", "cu")])
def test_each_program_gives_its_result_without_a_second_try(lab, compiler, suffix):
    files = dict(FILES)
    for number, (header, *use) in enumerate(CASES.values()):
        files[f"t/{number}.h"] = header + UNUSED
        files[f"{number}.{suffix}"] = program(f"{number}.h", *use)
    script = f"""
        for n in $(seq 0 {len(CASES) - 1}); do
            {compiler} -std=c++17 -O1 -w -MD -It -c $n.{suffix} && g++ $n.o $LIBS -o $n && ./$n
        done
    """
    libs = "-L/usr/local/cuda/lib64 -lcudart_static -ldl -lrt -lpthread"
    job = lab.job(script.replace("$LIBS", libs), files)
    results = [line for line in job.output.splitlines() if line.startswith("result")]
    assert dict(zip(CASES, results, strict=True)) == dict.fromkeys(CASES, "result 7")
    whole = [note for note in job.notes if not note.get("pruned")]
    assert (whole, job.stats["not_lean"]) == ([], [])


def test_a_kernel_that_only_unused_code_launches_is_still_compiled(lab):
    header = """
        namespace at { template <class T> __global__ void fill(T* x) { *x = 1; }
        template <class T> void launch(T* x) { fill<<<1, 1>>>(x); }
        inline void unused() { launch<short>(nullptr); } }
    """
    files = FILES | {"t/a.h": header, "a.cu": "#include <a.h>\n"}
    job = lab.job("nvcc -It -c a.cu && cuobjdump -symbols a.o", files, verify_sharing=True)
    assert "fillIs" in job.output and (job.stats["pruned"], job.changed_meanings) == (1, [])


CALLED_BY_KERNELS = """
    namespace at {
    template <class F> void visit(F f) { f(short()); }
    struct Half { __host__ __device__ Half(int); int n; };
    inline __host__ __device__ Half::Half(int x) : n(x) { n += 6; }
    constexpr int seven() { return 7; }
    inline auto eight() { return 8L; }
    inline void* place() { return nullptr; }
    }
"""
WITH_A_KERNEL = """
    namespace at {
    template <class T> __global__ void fill(T* x) { *x = 1; }
    struct Filled { template <class T> Filled(T* x) { fill<<<1, 1>>>(x); } };
    inline void* own(Filled) { return nullptr; }
    inline void* place(int) { return own((long*)nullptr); }
    }
"""
CALLS_THEM = """
    #include <a.h>
    __global__ void own(long* x) { *x = at::Half(1).n + sizeof(decltype(at::eight())); }
    template <class T> __global__ void by_type(T* x) { *x = at::seven(); }
    void* run() {
        at::visit([](auto x) { by_type<<<1, 1>>>(&x); });
        return at::place(ARGUMENT);
    }
"""


@pytest.mark.parametrize(
    ("more", "argument", "kernel"), [("", "", "by_typeIs"), (WITH_A_KERNEL, "1", "fillIl")]
)
def test_device_code_owes_nothing_to_the_bodies_of_host_functions(lab, more, argument, kernel):
    code = CALLS_THEM.replace("ARGUMENT", argument)
    files = FILES | {"t/a.h": CALLED_BY_KERNELS + more, "a.cu": code}
    script = "nvcc -std=c++17 --expt-relaxed-constexpr -w -It -c a.cu && cuobjdump -ptx a.o"
    job, whole = lab.job(script, files), lab.job(script, lean_headers=False)
    assert (job.stats["pruned"], job.stats["not_lean"]) == (1, [])
    assert sorted(job.output.splitlines()) == sorted(whole.output.splitlines())
    assert kernel in job.output


WITH_LINES = """#include <cstdio>
namespace at {
inline void say(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    printf("%s:%d\\n", file, line);
}
struct S { S() : n(1) {
    say();

    say(); } template <class T> void f(T) { say(); }
    int n; };
inline void g() {
#pragma unroll
    for (int n = 0; n < 1; n++) say();
} }
"""


def test_a_body_that_goes_round_cudafe_keeps_its_file_and_lines(lab):
    code = "#include <a.h>\nint main() { at::S().f(1); at::g(); at::say(); }\n"
    script = "nvcc -It -c a.cu && nvcc a.o && ./a.out"
    job = lab.job(script, FILES | {"t/a.h": WITH_LINES, "a.cu": code}, verify_sharing=True)
    assert job.output.split() == ["t/a.h:7", "t/a.h:9", "t/a.h:9", "t/a.h:13", "a.cu:2"]
    assert (job.stats["pruned"], job.changed_meanings) == (1, [])


def test_a_function_that_only_its_declaration_puts_on_the_device_keeps_its_body(lab):
    header = "namespace at { __host__ __device__ inline int f(); inline int f() { return 7654; } }"
    code = "#include <a.h>\n__global__ void k(int* x) { *x = at::f(); }\n"
    job = lab.job("nvcc -It -c a.cu && cuobjdump -ptx a.o", FILES | {"t/a.h": header, "a.cu": code})
    assert "7654" in job.output and job.stats["not_lean"] == ["a.cu"]


@pytest.mark.parametrize("compile", ["g++ -It -c a.cpp", "nvcc -It -x cu -c a.cpp"])
def test_a_file_that_fails_when_pruned_is_compiled_whole(lab, compile):
    header = "namespace at { void unused(struct Hidden*); }"
    files = FILES | {"t/a.h": header, "a.cpp": "#include <a.h>\nat::Hidden* pointer;\n"}
    job = lab.job(compile, files)
    assert (job.stats["pruned"], job.stats["not_lean"]) == (0, ["a.cpp"])
    assert "error" not in job.output and lab.job(compile).outcome == "cached"


@pytest.mark.parametrize(
    ("flags", "shim"), [("-g", {}), ("-fkeep-inline-functions", {}), ("", {"lean_headers": False})]
)
def test_nothing_is_pruned_where_unused_code_counts_or_where_it_is_off(lab, flags, shim):
    files = FILES | {"t/a.h": UNUSED, "a.cpp": "#include <a.h>\n"}
    assert lab.job("g++ -It -c a.cpp", files).stats["pruned"] == 1
    job = lab.job(f"g++ -It -c a.cpp {flags}", **shim)
    assert (job.outcome, job.stats["pruned"]) == ("compiled", 0)
