package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func (a *app) clusterCommand() *cobra.Command {
	return parentCommand("cluster", "Look after a cluster", a.clusterUpCommand(), a.clusterStatusCommand(), a.clusterRecoverCommand())
}

func (s streams) clusterStatus() (*jsapi.ClusterStatus, error) {
	status, err := callAPI[jsapi.ClusterStatus](s, jsapi.ClusterStatusAPI, struct{}{})
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && int(refusal.ErrorCode) == jsapi.ErrClusterRequired.ErrCode {
		return nil, errors.New("this server is not in a cluster; 'dotbus cluster up' starts one on this machine")
	}
	return status, err
}

func (a *app) clusterStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show the nodes, who leads each stream, and how far replicas lag", Args: argsFromUse,
		Long: "Show the nodes, who leads each stream, and how far replicas lag.\nIt fails if the cluster or one of the streams has no leader.",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, _ []string) error {
		status, err := s.clusterStatus()
		if err != nil {
			return err
		}
		if *asJSON {
			err = printDocument(a.out, status)
		} else {
			err = a.printCluster(status)
		}
		return errors.Join(err, lostQuorum(status))
	})
	return cmd
}

func lostQuorum(status *jsapi.ClusterStatus) error {
	if status.Leader == "" {
		return errors.New(status.Problem)
	}
	leaderless := 0
	for _, s := range status.Streams {
		if s.Leader == "" {
			leaderless++
		}
	}
	if leaderless > 0 {
		return fmt.Errorf("there is no leader for %s", counted(leaderless, "stream"))
	}
	return nil
}

func (a *app) printCluster(status *jsapi.ClusterStatus) error {
	nodes := table{{"NODE", "STATE", "LEADS", "REPLICAS", "BEHIND", "LAG", "TAGS"}}
	for _, n := range status.Nodes {
		state := "up"
		switch {
		case !n.Online:
			state = "down"
		case n.Stopping:
			state = "stopping"
		case n.Name == status.Leader:
			state = "up, leader"
		}
		nodes.row(n.Name, state, number(n.Leads), number(n.Replicas), number(n.Behind), number(n.Lag), strings.Join(n.Tags, " "))
	}
	if err := a.out.table(nodes); err != nil || len(status.Streams) == 0 {
		return err
	}
	a.out.line("")
	streams := table{{"STREAM", "ACCOUNT", "REPLICAS", "LEADER", "OTHERS"}}
	for _, s := range status.Streams {
		leader, have := "none", len(s.Replicas)
		if s.Leader != "" {
			leader, have = s.Leader, have+1
		}
		replicas := number(have)
		if have != s.Wanted {
			replicas += " of " + number(s.Wanted)
		}
		var others []string
		for _, r := range s.Replicas {
			others = append(others, describeReplica(r, s.Leader != ""))
		}
		streams.row(s.Name, s.Account, replicas, leader, strings.Join(others, ", "))
	}
	return a.out.table(streams)
}

func describeReplica(r jsapi.PeerInfo, led bool) string {
	switch {
	case r.Offline:
		return r.Name + " (down)"
	case r.Lag > 0:
		return r.Name + " (lag " + number(r.Lag) + ")"
	case led && !r.Current:
		return r.Name + " (catching up)"
	}
	return r.Name
}

func (a *app) clusterRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover", Short: "Go on without nodes that are gone for good, after a lost quorum", Args: argsFromUse,
		Long: "Restart whatever has lost its quorum from the nodes that are up.\n" +
			"Writes that only the missing nodes had are lost. Make sure that those nodes are off, and not just out of reach.",
	}
	force := forceFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, _ []string) error {
		status, err := s.clusterStatus()
		if err != nil {
			return err
		}
		if lostQuorum(status) == nil {
			return errors.New("the cluster and all its streams have a leader, so there is nothing to recover")
		}
		var up, down []string
		for _, n := range status.Nodes {
			if n.Online {
				up = append(up, n.Name)
			} else {
				down = append(down, n.Name)
			}
		}
		action := "go on with " + strings.Join(up, ", ")
		if len(down) > 0 {
			action += ", and give up what only " + strings.Join(down, ", ") + " had"
		}
		if err := askFirst(*force, action); err != nil {
			return err
		}
		if _, err := callAPI[struct{}](s, "META.RESCUE", map[string]int{"quorum_needed": len(up)}); err != nil {
			return err
		}
		remark("Recovery has begun. Follow it with 'dotbus cluster status'.")
		return nil
	})
	return cmd
}
