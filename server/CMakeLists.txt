shardwright_part(server
  SOURCES server.cpp what_if.cpp
  USES driver
  PRIVATE $<BUILD_INTERFACE:PkgConfig::httplib> "$<INSTALL_INTERFACE:${httplib_LINK_LIBRARIES}>")
