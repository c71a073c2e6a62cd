riser_component(ccnuma SOURCES doorbell.cpp placement.cpp region_layout.cpp USES riser_base)
