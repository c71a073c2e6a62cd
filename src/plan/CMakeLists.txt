riser_component(plan SOURCES plan.cpp verifier.cpp USES riser_base)
