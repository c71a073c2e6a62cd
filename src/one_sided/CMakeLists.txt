riser_component(one_sided SOURCES launcher.cpp mailboxes.cpp one_sided.cpp targets.cpp USES riser_exec_device)
