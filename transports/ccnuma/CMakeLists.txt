riser_component(ccnuma SOURCES doorbell.cpp placement.cpp USES riser_base)
