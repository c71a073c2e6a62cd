riser_component(collectives
  SOURCES direct.cpp double_tree.cpp repertoire.cpp ring.cpp tree.cpp
  USES riser_plan)
