.PHONY: demo demo-cluster demo-programs

demo: demo-programs ## Set up, build, and show a node in front of a slow origin
	@NEARSHARD_BUILD=$(abspath $(BUILD)) python3 -m tools.demo.single

demo-cluster: demo-programs ## The same with three nodes, one of which is killed
	@NEARSHARD_BUILD=$(abspath $(BUILD)) python3 -m tools.demo.cluster

demo-programs:
	@$(SETUP) demo
	@echo "Building $(BUILD)/nearshard. The first time takes about a minute."
	+@$(SUBMAKE) --silent $(BUILD)/nearshard
