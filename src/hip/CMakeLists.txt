riser_component(hip SOURCES capture.cpp card.cpp resources.cpp runtime.cpp USES riser_base)
