package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmware/govmomi/event"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
)

// customize subscribes to a clone's events in the background, customizes it and powers it on.
func (l *login) customize(ctx context.Context) error {
	vm, err := l.clone(ctx, "web")
	if err != nil {
		return err
	}
	outcome, ended := make(chan error, 1), make(chan error, 1)
	subscription, unsubscribe := context.WithCancel(context.Background())
	unsubscribed := make(chan struct{})
	go func() {
		defer close(unsubscribed)
		ended <- l.tail(subscription, vm, func(e types.BaseEvent) {
			switch e.(type) {
			case types.BaseCustomizationFailed:
				outcome <- errors.New(e.GetEvent().FullFormattedMessage)
			case *types.CustomizationSucceeded:
				fmt.Println("got the event")
				close(outcome) // A second one panics, as it does in the provider.
			}
		})
	}()
	defer func() {
		// Time for one more wait to go out, and for a duplicate to come back.
		time.Sleep(time.Second)
		unsubscribe()
		select {
		case <-unsubscribed:
		case <-time.After(5 * time.Second):
		}
	}()

	spec := types.CustomizationSpec{
		Identity:      &types.CustomizationLinuxPrep{HostName: &types.CustomizationFixedName{Name: "web"}, Domain: "example.test"},
		NicSettingMap: []types.CustomizationAdapterMapping{{Adapter: types.CustomizationIPSettings{Ip: &types.CustomizationDhcpIpGenerator{}}}},
	}
	for _, step := range []func(context.Context) (*object.Task, error){
		func(ctx context.Context) (*object.Task, error) {
			return vm.Reconfigure(ctx, types.VirtualMachineConfigSpec{NumCPUs: 2})
		},
		func(ctx context.Context) (*object.Task, error) { return vm.Customize(ctx, spec) },
		vm.PowerOn,
	} {
		if err := l.run(ctx, step); err != nil {
			return err
		}
	}
	select {
	case err = <-outcome:
	case err = <-ended:
	case <-ctx.Done():
		return errors.New("gave up waiting for the event")
	}
	methods.GetCurrentTime(ctx, l) // Marks the moment in the simulator's history.
	return err
}

func (l *login) shutDown(ctx context.Context) error {
	if err := l.vm.ShutdownGuest(ctx); err != nil {
		return err
	}
	return l.vm.WaitForPowerState(ctx, types.VirtualMachinePowerStatePoweredOff)
}

func (l *login) address(ctx context.Context) error {
	_, err := l.vm.WaitForIP(ctx)
	return err
}

func (l *login) importVM(ctx context.Context) error {
	pool, err := l.vm.ResourcePool(ctx)
	if err != nil {
		return err
	}
	files := &types.VirtualMachineFileInfo{VmPathName: "[LocalDS_0]"}
	spec := types.VirtualMachineConfigSpec{Name: "web", GuestId: "otherGuest", Files: files}
	lease, err := pool.ImportVApp(ctx, &types.VirtualMachineImportSpec{ConfigSpec: spec}, l.folder, nil)
	if err != nil {
		return err
	}
	if _, err := lease.Wait(ctx, nil); err != nil {
		return err
	}
	return lease.Complete(ctx)
}

// watch keeps a container view, an event tail and a keep-alive going until the
// timeout, and then checks that both watches still report a change.
func (l *login) watch(ctx context.Context) error {
	vms, err := view.NewManager(l.Client).CreateContainerView(ctx, l.ServiceContent.RootFolder, []string{"VirtualMachine"}, true)
	if err != nil {
		return err
	}
	forever := context.Background()
	reports, failures := make(chan string, 100), make(chan error, 2)
	go func() {
		traversal := &types.TraversalSpec{Type: "ContainerView", Path: "view"}
		filter := new(property.WaitFilter).Add(vms.Reference(), "VirtualMachine", []string{"runtime.powerState"}, traversal)
		failures <- property.WaitForUpdates(forever, property.DefaultCollector(l.Client), filter, func(updates []types.ObjectUpdate) bool {
			if updates[0].Kind == types.ObjectUpdateKindModify {
				reports <- "the view saw the change"
			}
			return false
		})
	}()
	go func() {
		failures <- l.tail(forever, l.vm, func(e types.BaseEvent) {
			if _, ok := e.(*types.VmPoweredOffEvent); ok {
				reports <- "the tail saw the change"
			}
		})
	}()
	for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
		if _, err := methods.GetCurrentTime(forever, l); err != nil {
			return err
		}
	}
	if _, err := l.vm.PowerOff(forever); err != nil {
		return err
	}
	for seen := map[string]bool{}; len(seen) < 2; {
		select {
		case report := <-reports:
			seen[report] = true
			fmt.Println(report)
		case err := <-failures:
			return fmt.Errorf("a watch ended: %w", err)
		}
	}
	return nil
}

func (l *login) tail(ctx context.Context, vm *object.VirtualMachine, each func(types.BaseEvent)) error {
	objects := []types.ManagedObjectReference{vm.Reference()}
	return event.NewManager(l.Client).Events(ctx, objects, 10, true, false, func(_ types.ManagedObjectReference, page []types.BaseEvent) error {
		for _, e := range page {
			each(e)
		}
		return nil
	})
}
