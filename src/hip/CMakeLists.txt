riser_component(hip SOURCES card.cpp resources.cpp runtime.cpp USES riser_base)
