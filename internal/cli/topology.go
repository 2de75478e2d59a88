package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/insight"
)

func (a *app) topologyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topology [PATTERN]",
		Short: "Show who publishes which subjects, and who gets them",
		Long: `Show the subjects published to in the last hour across the cluster, each with its publishers,
its subscribers, queue groups, streams, consumers and their workers, and the messages that nobody
heard or that were refused. Services are known by their client names, and ids fold into {id}.`,
		Args: argsFromUse,
	}
	var request insight.TopologyRequest
	format := cmd.Flags().String("format", "tree", "the output's `format`: tree, mermaid or dot (Graphviz)")
	cmd.Flags().BoolVar(&request.System, "system", false, "include inboxes and the server's APIs")
	cmd.Flags().IntVar(&request.Limit, "limit", insight.DefaultLimit, "the most `subjects` to list")
	accountFlag(cmd, &request.Account)
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("format", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		draw := map[string]func(*output, *insight.Topology){"tree": drawTree, "mermaid": drawMermaid, "dot": drawDot, "graphviz": drawDot}[*format]
		if draw == nil {
			return usagef("--format must be tree, mermaid or dot")
		}
		if request.Limit < 1 || request.Limit > insight.MaxLimit {
			return usagef("--limit must be from 1 to %d", insight.MaxLimit)
		}
		if len(args) > 0 {
			request.Pattern = args[0]
		}
		top, err := askInsight[insight.Topology](cmd.Context(), a, insight.TopologySubject, request)
		if err != nil {
			return err
		}
		if *asJSON {
			return printDocument(a.out, top)
		}
		draw(a.out, top)
		err = a.out.Flush()
		remarkOnMissing(top.Heading)
		if top.MoreSubjects > 0 {
			remark("%s left out; give a pattern or raise --limit.", counted(top.MoreSubjects, "quieter subject"))
		} else if len(top.Subjects) == 0 {
			remark("Nothing that you may see was published here in the last hour. Try 'dotbus pub'.")
		}
		return err
	}
	return cmd
}

// trouble writes how many messages were unheard or denied, or nothing.
func trouble(t insight.Traffic) string {
	var parts []string
	if t.Unheard > 0 {
		parts = append(parts, number(t.Unheard)+" unheard")
	}
	if t.Denied > 0 {
		parts = append(parts, number(t.Denied)+" denied")
	}
	return strings.Join(parts, ", ")
}

func describeTraffic(t insight.Traffic) string {
	return strings.TrimSuffix(fmt.Sprintf("%s, %s, %s", perSecond(t.Rate), counted(t.Msgs, "message"), trouble(t)), ", ")
}

func publisherName(p insight.Publisher) string {
	if p.Imported {
		return "account " + p.Name
	}
	return serviceName(p.Client)
}

func drawTree(o *output, top *insight.Topology) {
	for _, s := range top.Subjects {
		root := &branch{text: s.Subject + "  " + describeTraffic(s.Traffic), style: accent}
		if trouble(s.Traffic) != "" {
			root.style = alarm
		}
		for _, p := range s.Publishers {
			root.add("from %s  %s", publisherName(p), describeTraffic(p.Traffic))
		}
		root.addMore(s.MorePublishers, "publisher")
		if len(s.MappedTo) > 0 {
			root.add("mapped to %s", strings.Join(s.MappedTo, ", "))
		}
		if root.addReceivers("to ", s.Receivers, s.MoreReceivers); len(s.Receivers) == 0 && s.Msgs > s.Denied {
			root.add("to nobody now")
		}
		o.tree(root)
	}
	if len(top.Idle) > 0 {
		root := &branch{text: "Listening, with no traffic", style: faint}
		root.addReceivers("", top.Idle, top.MoreIdle)
		o.tree(root)
	}
}
