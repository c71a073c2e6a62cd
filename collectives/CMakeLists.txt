riser_component(collectives
  SOURCES direct.cpp double_tree.cpp rails.cpp selector.cpp ring.cpp steps.cpp tree.cpp
  USES riser_plan)
