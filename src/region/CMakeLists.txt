riser_component(region SOURCES layout.cpp rank_region.cpp watch.cpp USES riser_comm)
