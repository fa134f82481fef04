// A test program is a list of scenarios; its first argument names the one to run.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

inline std::map<std::string, void (*)()> &scenarios() {
    static std::map<std::string, void (*)()> all;
    return all;
}

#define SCENARIO(name)                                                       \
    static void name();                                                      \
    static const bool name##_is_listed = (scenarios()[#name] = name, true); \
    static void name()

#define EQUAL(actual, expected)                                                                 \
    do {                                                                                        \
        long long got = (long long)(actual), wanted = (long long)(expected);                    \
        if (got != wanted) {                                                                    \
            printf("%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #actual, got, wanted); \
            exit(1);                                                                            \
        }                                                                                       \
    } while (0)
#define OK(call) EQUAL(call, 0)
#define TRUE(condition) EQUAL(!!(condition), 1)

int main(int, char **arguments) {
    scenarios().at(arguments[1])();
    puts("OK");
}
