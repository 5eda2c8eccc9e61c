// The templates that precompiled.h tells all other sources not to compile.

#include <regex>

#ifdef __GLIBCXX__
template class std::__detail::_Compiler<std::regex_traits<char>>;
#endif
