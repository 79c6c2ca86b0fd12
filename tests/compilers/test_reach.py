"""What is left of a preprocessed file when it is pruned."""

import re

import pytest

from manyforge.compilers.torch.prune import pruned


def text_of(library, code="", system=""):
    return (
        f'# 0 "a.cpp"\n# 1 "/usr/include/a.h" 1 3\n{system}\n# 1 "a.cpp" 2\n'
        f'# 1 "/torch/a.h" 1\n{library}\n# 2 "a.cpp" 2\n{code}\n'
    ).encode()


def left_of(library, code="", system="", reader="gcc"):
    """The marks, such as `A1`, that are still in it."""
    text = pruned(text_of(library, code, system), "/torch", reader)[0].decode()
    return " ".join(re.findall(r"\b[A-Z]\d\b", text.partition('"/torch/a.h" 1')[2]))


@pytest.mark.parametrize(
    "library",
    [
        "inline int f() { return A1; }",
        "static int f(int x = {}) { return A1; }",
        "Tensor f(A1 x);",
        "const Tensor& f(A1 x);",
        "inline void f(A1 x); inline void f(A1 x) {}",
        "template <class T, bool = T{} && (1 < 2)> auto f(T x) -> decltype(x + A1) { return x; }",
        'struct __attribute__((visibility("default"))) S final : B<int> { int A1; };',
        "struct S { S(); }; inline S::S() : a{A1}, b(2) {}",
        "enum class E : int { A1 }; enum F { A2 };",
        "using T = A1; typedef A2 U; using std::A3;",
        "constexpr int n = A1; constexpr Symbol s(A2); extern const T t[A3];",
        'static PyMethodDef m[] = {{"a", reinterpret_cast<void *>(A1), 1 | 2}};',
        'inline const char* f() { return R"(}\n{)" "}" + A1 + \'}\'; }',
        "namespace nn { struct M; void operator+(M, A1); static_assert(A2); }",
        "namespace nn { struct M {}; } template <> struct std::hash<nn::M> { int A1; };",
    ],
)
def test_what_nothing_names_is_left_out(library):
    assert left_of(library, "int main() { return 1 + 1; }", "namespace std { hash<int> h; }") == ""


@pytest.mark.parametrize(
    "library",
    [
        "int f() { return A1; }",
        "static Registrar r(A1);",
        "static Registrar r{A1};",
        "const Registrar r(A1);",
        "namespace { Registrar r(A1); }",
        "inline int n = A1;",
        "struct { int A1; } s;",
        "struct S { static inline int n = A1; };",
        "struct S { static R r; }; inline R S::r(A1);",
        "template struct S<A1>;",
        "template <> int f<A1>() { return 0; }",
        "__attribute__((constructor)) static void f() { A1; }",
        "inline __attribute__((used)) void f() { A1; }",
        "static __attribute__((global)) void k() { A1; }",
        "inline void launch() { k<<<1, 1>>>(A1); }",
        "a form { that nobody } knows A1;",
    ],
)
def test_what_may_have_an_effect_stays(library):
    assert left_of(library) == "A1"


SCOPES = """
    namespace at { inline int f() { return A1; } inline namespace v1 { void g(A2); } }
    namespace at::detail { void h(A3); }
    namespace torch { using namespace at; namespace nn { void h(A4); } }
    namespace other::detail { void f(A5); void h(A6); }
"""


@pytest.mark.parametrize(
    ("code", "left"),
    [
        ("int f();", ""),
        ("int x = at::f();", "A1"),
        ("int x = torch :: f();", "A1"),
        ("int x() { return ::at::template f<>(); }", "A1"),
        ("int x = at::v1::g();", "A2"),
        ("int x = torch::detail::h();", "A3"),
        ("using namespace torch; int x = f();", "A1"),
        ("int x() { using namespace torch::nn; return h(); }", "A4"),
        ("namespace F = torch::nn; int x = F::h();", "A4"),
        ("int x() { namespace F = torch::nn; return F::h(); }", "A4"),
        ("namespace at { namespace detail { int x = f() + h(); } }", "A1 A3"),
        ("int at::S::x() { return f(); }", "A1"),
    ],
)
def test_a_name_is_followed_to_the_namespaces_that_it_can_mean(code, left):
    assert left_of(SCOPES, code) == left


@pytest.mark.parametrize(
    ("library", "code"),
    [
        ("template <class T> requires (T::n) void f(T, A1) {}", "f"),
        ("template <class T> requires (T::n) && true struct f { A1 x; };", "f"),
        ("template <class T> auto f(T) -> R (*)(A1) requires (T::n) || C<T> {}", "f"),
        ("inline namespace v1 {} namespace v1 { void f(A1); }", "f"),
        ("namespace at::inline v1 {} namespace at::v1::in { void f(A1); }", "at::in::f"),
        ("namespace in { struct S; void g(A1); } struct in::S { void f() { g; } };", "in::S().f"),
    ],
)
def test_rarer_forms_are_found_by_their_true_names(library, code):
    assert left_of(library, f"int x() {{ return {code}; }}") == "A1"


def test_a_class_keeps_its_layout_and_loses_only_unnamed_methods():
    library = """
        struct S {
          S(A1); ~S() { A2; } operator A3(); virtual void v(A4);
         public: void unnamed(B1) {} static B2 other(); private: void named(A5);
          A6 (*pointer)(int); const A7 (data); A8 more;
        };
        inline B3 S::other() {} inline void S::named(A9) {}
    """
    assert left_of(library, "S s; int x = s.named();") == "A1 A2 A3 A4 A5 A6 A7 A8 A9"
    text, _ = pruned(text_of(library, "S s;"), "/torch")
    assert b"public:" in text and b"private:" in text


@pytest.mark.parametrize(
    ("library", "left"),
    [
        ("struct A1; inline void g(A2) {} inline void f(A3 x = {}) { B1; g(); }", "A1 A3"),
        ("struct f { ~f() { B2; } f() : a{A1} { B1; } struct In { void f() { B3; } }; };", "A1"),
        ("struct f { f(); void f(A1) { B1; } void g() { B2; } }; inline f::f() { B3; }", "A1"),
        ("inline __attribute__((host)) __attribute__((device)) int f() { return A1; }", "A1"),
        ("constexpr int f() { return A1; } inline auto f(int) { return A2; }", "A1 A2"),
        ("template <class T> void f(T) { A1; } template <> inline void f(int) { B1; }", "A1"),
        ("template <class T> struct f { void f() { A1; } };", "A1"),
        ("inline void f() { g([] __attribute__((device)) { A1; }); }", "A1"),
        ("struct L { template <class T> L(T) { k<T><<<1, 1>>>(); } }; void f() { A1; }", "A1"),
        ("template <class T> __attribute__((device)) T zero = 0; void f() { A1; }", "A1"),
        ("static int f = g([] { A1; }); static F h = [](int) { A2; };", "A1 A2"),
    ],
)
def test_a_device_pass_loses_the_bodies_of_plain_host_functions(library, left):
    assert left_of(library, "int x = f();", reader="cicc") == left


def test_every_body_stays_if_the_library_names_another_one_with_kernels():
    cub = "namespace cub { template <class T> __attribute__((global)) void k() {} }"
    library = "inline void f() { A1; }"
    assert left_of(library, "int x = f();", cub, "cicc") == ""
    assert left_of(f"{library} using S = cub::Sort;", "int x = f();", cub, "cicc") == "A1"


@pytest.mark.parametrize(("reader", "left"), [("cicc", ""), ("cudafe++", "A1 A2 A3")])
def test_a_body_with_a_pragma_stays_together_with_what_it_names(reader, left):
    library = "void g(A1); void h(A2); inline void e() { h(B1); }"
    library += "inline void f() {\n#pragma GCC diagnostic push\ng(A3); e(); }"
    assert left_of(library, "int x = f();", reader=reader) == left


def test_all_that_stays_keeps_its_line_and_column():
    library = (
        'void a(); int b;\n#pragma nv_exec_check_disable\nvoid c(\n# 9 "/torch/a.h"\nint); int d;'
    )
    text, _ = pruned(text_of(f"#pragma pack(1)\n{library}"), "/torch")
    assert b'#pragma pack(1)\n          int b;\n\n\n# 9 "/torch/a.h"\n      int d;' in text


def test_nothing_outside_the_library_is_touched():
    text = text_of("", "inline void unused() {}", "struct Unused {};")
    assert pruned(text, "/torch") == (text, [])
