riser_component(hip SOURCES activity.cpp capture.cpp card.cpp resources.cpp runtime.cpp USES riser_base)
