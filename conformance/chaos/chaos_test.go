package chaos

import "testing"

// TestChaos runs every disruption on one rig. Any of them can run alone, as in -run Chaos/proxies/eviction.
func TestChaos(t *testing.T) {
	r := newRig(t)
	r.enableHTTP3(t)
	var results table
	defer func() { t.Logf("\n%s", &results) }()
	type disruption struct {
		name string
		run  func(*rig, *testing.T)
	}
	for _, scenario := range []struct {
		name        string
		disruptions []disruption
	}{
		{"routes", []disruption{{"edits", (*rig).editRoute}}},
		{"listeners", []disruption{
			{"added-and-removed", (*rig).addAndRemoveListeners},
			{"certificate", (*rig).rotateCertificate},
			{"backend-ca", (*rig).rotateBackendCA},
		}},
		{"backends", []disruption{{"restart", (*rig).restartBackends}, {"resets", (*rig).resetConnections}}},
		{"proxies", []disruption{
			{"restart", (*rig).restartProxies},
			{"eviction", (*rig).evictProxies},
			{"upgrade", (*rig).upgrade},
		}},
		{"outages", []disruption{
			{"leader", (*rig).killLeader},
			{"controllers", (*rig).stopControllers},
			{"api-server", (*rig).stopAPIServer},
		}},
		{"mistakes", []disruption{{"beside-healthy-routes", (*rig).applyMistakes}}},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			for _, each := range scenario.disruptions {
				t.Run(each.name, func(t *testing.T) { r.measure(t, &results, r.plan(), each.run) })
			}
		})
	}
}
