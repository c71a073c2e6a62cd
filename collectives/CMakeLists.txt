riser_component(collectives
  SOURCES direct.cpp double_tree.cpp hierarchical.cpp leaders.cpp plan.cpp rails.cpp ring.cpp selector.cpp
          steps.cpp sum_order.cpp tree.cpp
  USES riser_base)
# Each algorithm names its plans after the collectives.
set_target_properties(riser_collectives PROPERTIES UNITY_BUILD OFF)
