shardwright_part(server SOURCES server.cpp what_if.cpp USES driver PRIVATE PkgConfig::httplib)
