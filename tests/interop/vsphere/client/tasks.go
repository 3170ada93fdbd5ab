package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
)

func (l *login) powerOff(ctx context.Context) error {
	return l.run(ctx, l.vm.PowerOff)
}

func (l *login) cloneOne(ctx context.Context) error {
	_, err := l.clone(ctx, "web")
	return err
}

func (l *login) cloneTen(ctx context.Context) error {
	lines := make(chan string)
	for i := 0; i < 10; i++ {
		go func(name string) {
			if _, err := l.clone(ctx, name); err != nil {
				lines <- fmt.Sprintf("%s failed: %s", name, err)
			} else {
				lines <- name + " cloned"
			}
		}(fmt.Sprint("web-", i))
	}
	for i := 0; i < 10; i++ {
		fmt.Println(<-lines)
	}
	return nil
}

// reconfigure destroys its clone if the reconfiguration fails.
func (l *login) reconfigure(ctx context.Context) error {
	vm, err := l.clone(ctx, "web")
	if err != nil {
		return err
	}
	failure := l.run(ctx, func(ctx context.Context) (*object.Task, error) {
		return vm.Reconfigure(ctx, types.VirtualMachineConfigSpec{NumCPUs: 2})
	})
	if failure == nil {
		return nil
	}
	if err := l.run(ctx, vm.Destroy); err != nil {
		return fmt.Errorf("the rollback failed: %w", err)
	}
	left, err := object.NewSearchIndex(l.Client).FindByInventoryPath(ctx, "/DC0/vm/web")
	if err == nil && left == nil {
		fmt.Println("the clone is gone")
	}
	return failure
}

func (l *login) clone(ctx context.Context, name string) (*object.VirtualMachine, error) {
	task, err := l.vm.Clone(ctx, l.folder, name, types.VirtualMachineCloneSpec{})
	if err != nil {
		return nil, err
	}
	info, err := l.await(ctx, task)
	if err != nil {
		return nil, err
	}
	// Unchecked on purpose: the provider trusts the result of a task that reported no error.
	return object.NewVirtualMachine(l.Client, info.Result.(types.ManagedObjectReference)), nil
}

func (l *login) run(ctx context.Context, start func(context.Context) (*object.Task, error)) error {
	task, err := start(ctx)
	if err == nil {
		_, err = l.await(ctx, task)
	}
	return err
}

// await is govmomi's own wait or, with -shared, the WaitEx of later versions: a filter on the default
// collector, and updates for other tasks skipped.
func (l *login) await(ctx context.Context, task *object.Task) (*types.TaskInfo, error) {
	if !*shared {
		return task.WaitForResult(ctx, nil)
	}
	collector := l.ServiceContent.PropertyCollector
	filter, err := methods.CreateFilter(ctx, l, &types.CreateFilter{This: collector, Spec: types.PropertyFilterSpec{
		PropSet:   []types.PropertySpec{{Type: "Task", PathSet: []string{"info"}}},
		ObjectSet: []types.ObjectSpec{{Obj: task.Reference()}},
	}})
	if err != nil {
		return nil, err
	}
	defer methods.DestroyPropertyFilter(context.Background(), l, &types.DestroyPropertyFilter{This: filter.Returnval})
	request := types.WaitForUpdatesEx{This: collector}
	for {
		response, err := methods.WaitForUpdatesEx(ctx, l, &request)
		if err != nil {
			return nil, err
		}
		if response.Returnval == nil {
			continue
		}
		request.Version = response.Returnval.Version
		switch info := latestInfo(response.Returnval, task.Reference()); info.State {
		case types.TaskInfoStateSuccess:
			return &info, nil
		case types.TaskInfoStateError:
			return nil, errors.New(info.Error.LocalizedMessage)
		}
	}
}

func latestInfo(updates *types.UpdateSet, task types.ManagedObjectReference) (info types.TaskInfo) {
	for _, filter := range updates.FilterSet {
		for _, update := range filter.ObjectSet {
			for _, change := range update.ChangeSet {
				if update.Obj == task && change.Name == "info" {
					info = change.Val.(types.TaskInfo)
				}
			}
		}
	}
	return info
}
