riser_component(collectives
  SOURCES direct.cpp double_tree.cpp plan.cpp rails.cpp ring.cpp selector.cpp steps.cpp tree.cpp
  USES riser_base)
